"""`--preview`: plays a job's stems while they are made. Importing this loads no audio library."""

from mmsep_clients.audition.device import output_device

__all__ = ["output_device"]
