"""The built-in generator: a small flow transformer on log-mel frames."""
