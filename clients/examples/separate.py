"""Separates a sound through `mmsep osc`: python separate.py AUDIO QUERY [PORT]"""

import sys
import uuid
from pathlib import Path

from pythonosc.udp_client import SimpleUDPClient

audio, query = str(Path(sys.argv[1]).absolute()), sys.argv[2]
bridge = SimpleUDPClient("127.0.0.1", int(sys.argv[3]) if sys.argv[3:] else 9400)
job = uuid.uuid4().hex

stems = {}
for _ in range(600):  # UDP may lose a message, so send again after a silence. It runs once.
    bridge.send_message("/mmsep/separate", [job, audio, query])
    for answer in bridge.get_messages(timeout=1):
        _, *values = answer.params
        if answer.address == "/mmsep/stem":
            stems[values[1]] = values[0]
        elif answer.address == "/mmsep/warning":
            print("warning:", *values, file=sys.stderr)
        elif answer.address == "/mmsep/error":
            sys.exit(f"{values[0]}: {values[1]}")
        elif answer.address == "/mmsep/done" and len(stems) == 2:  # a target and the residual
            print(*(f"{role} {path}" for path, role in stems.items()), sep="\n")
            sys.exit()
sys.exit('No answer came. Is "mmsep osc" running?')
