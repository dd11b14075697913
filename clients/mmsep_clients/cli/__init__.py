"""The `mmsep` command."""
