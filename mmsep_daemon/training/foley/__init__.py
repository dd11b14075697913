"""Training of the built-in generator."""

from mmsep_daemon.training.foley.command import main

__all__ = ["main"]
