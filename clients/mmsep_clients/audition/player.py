"""Plays a job in a thread of its own, beside the one that waits for the job.

What is made but not yet heard stays in the daemon's files, so memory does not grow with it.
"""

import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import sounddevice

from mmsep_clients.audition.keys import Keys
from mmsep_clients.audition.mixer import Mixer, voices
from mmsep_clients.audition.speaker import Speaker
from mmsep_clients.client import Client
from mmsep_clients.job import Chunk, Job
from mmsep_protocol.errors import MmsepError
from mmsep_protocol.messages import Progress, Result

BLOCK_S = 0.02
BUFFER_S = 20


class _Stopped(Exception):
    pass


class Player:
    def __init__(self, home: Path, keys: Keys | None, nulls: bool) -> None:
        """`nulls` says whether the stems add up to the source."""
        self._home = home
        self._keys = keys
        self._nulls = nulls
        self._progress: Progress | None = None
        self._whole = False
        self._looping = False
        self._mixer: Mixer | None = None
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._ended = threading.Event()

    def advance(self, progress: Progress) -> None:
        self._progress = progress
        if progress.frames_done:
            self._begin(progress.job)

    def play_out(self, result: Result) -> None:
        """The job is done. Returns when all of it has been heard, or `q` is pressed."""
        self._whole = True
        self._begin(result.job)
        while not self._ended.wait(0.2):  # On Windows, Ctrl-C does not interrupt a wait.
            pass

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _begin(self, job: str) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, args=(job,), daemon=True)
            self._thread.start()

    def _run(self, job: str) -> None:
        try:
            with Client(self._home) as client:
                if client.running():  # Listening must not undo "mmsep stop".
                    self._play(client.job(job))
        except _Stopped:
            pass
        except sounddevice.PortAudioError as error:
            _say(f"warning: The audio output failed ({error}). The stems are still written.")
        except MmsepError as error:
            if self._whole:  # Before that it is the job's failure, which the command reports.
                _say(f"warning: The preview ended early. {error}")
        finally:
            self._ended.set()

    def _play(self, job: Job) -> None:
        with ExitStack() as stack:
            speaker = None
            while speaker is None or self._looping:
                for chunk in job.chunks():
                    if speaker is None:
                        speaker = Speaker(chunk.samples.shape[1], chunk.rate)
                        stack.enter_context(closing(speaker))
                        mixer = self._mixer = Mixer(voices(chunk.stems, self._nulls), chunk.rate)
                        self._introduce(mixer, speaker, chunk)
                    frames, step = chunk.samples.shape[-1], round(BLOCK_S * chunk.rate)
                    for first in range(0, frames, step):
                        self._listen(0)
                        speaker.play(mixer.mix(chunk.samples[..., first : first + step]))
                    self._buffer(speaker, chunk.offset + frames, chunk.rate)
            speaker.finish()

    def _introduce(self, mixer: Mixer, speaker: Speaker, chunk: Chunk) -> None:
        channels = chunk.samples.shape[1]
        folded = f", with {channels} channels folded down" if channels > 2 else ""
        _say(f"Playing {mixer.voice.name} on {speaker.name}{folded}.")
        if self._keys:
            choices = "  ".join(f"[{voice.key}] {voice.name}" for voice in mixer.voices)
            _say(f"Keys: {choices}  [space] next  [l] loop  [q] stop listening")

    def _buffer(self, speaker: Speaker, heard: int, rate: int) -> None:
        """If playing has caught up with the model, waits until it can go on for a good while."""
        if self._ready(heard, rate, 0):
            return
        speaker.pause()
        minutes, seconds = divmod(heard // rate, 60)
        _say(f"Buffering at {minutes}:{seconds:02}: the model is slower than real time.")
        while not self._ready(heard, rate, BUFFER_S):
            self._listen(BLOCK_S)

    def _ready(self, heard: int, rate: int, ahead_s: float) -> bool:
        made = self._progress
        if self._whole or made is None or made.frames_done == made.frames:
            return True
        lasts = made.seconds_left < (made.frames - heard) / rate  # The job will end first.
        return made.frames_done > heard + (0 if lasts else ahead_s * rate)

    def _listen(self, wait_s: float) -> None:
        if self._stop.wait(wait_s):
            raise _Stopped
        for key in self._keys().lower() if self._keys else "":
            if key == "q":
                raise _Stopped
            if key == "l":
                self._looping = not self._looping
                _say("Looping." if self._looping else "Playing to the end.")
            elif self._mixer and self._mixer.press(key):
                _say(f"Playing {self._mixer.voice.name}.")


def _say(line: str) -> None:
    print(line, file=sys.stderr)
