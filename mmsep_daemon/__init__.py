"""The mmsep daemon: a socket service and the worker process that holds the models."""
