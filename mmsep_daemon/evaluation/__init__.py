"""`mmsep eval`: runs a model on sounds whose truth is known, and scores it."""
