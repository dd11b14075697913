"""The flow transformer, and sampling from it one scene after another."""
