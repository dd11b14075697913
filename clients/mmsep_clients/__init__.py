"""The Python client and the command line. Nothing here imports torch."""

from mmsep_clients.client import Client
from mmsep_clients.job import Chunk, Job
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import Segment

__all__ = ["Chunk", "Client", "Code", "Job", "MmsepError", "Segment"]
