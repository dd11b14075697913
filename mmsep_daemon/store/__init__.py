"""`mmsep models`: installs, chooses and removes models. It needs no running daemon."""
