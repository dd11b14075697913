"""One sound track on its way through a file: where each packet's sound lies, and what it is.

A sample's place is the count of those before it, since timestamps are often rounded; only a hole
goes by them. So packets before the part that is wanted are counted, and the last few are decoded to
bring the decoder to the state that it would have had.
"""

from collections import deque
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from mmsep_daemon.media.container import Packet
from mmsep_daemon.media.holes import Holes
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import unreadable
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_HOURS

PRE_ROLL_S = 2
CONSTANT = ("aac", "mp3float", "mp2", "ac3")  # Every packet holds the same number of frames.
STATED = ("opus", "flac", "alac", "eac3", "dca")  # A packet of another length says so.
CHECKSUMMED = ("flac", "ac3", "eac3")  # Unless told, their decoders hide damage.
# These forget what came before the pre-roll. The others dither from a generator that has run
# since the start of the track, as AAC does in some packets.
FORGETFUL = ("mp3float", "opus", "vorbis", "flac", "alac")


class Unsure(Exception):
    """A short cut may not have given what decoding from the start would."""

    def __init__(self, of_samples: bool = False) -> None:
        self.of_samples = of_samples  # and not of their place, which counting may yet find


class Lane:
    """Give `feed` every packet, in order."""

    def __init__(
        self, path: Path, track: av.AudioStream, picture_s: Fraction | None, holes: Holes
    ) -> None:
        self.track, self._path, self._picture_s, self._holes = track, path, picture_s, holes
        self.rate = self.channels = 0  # until the first frame
        self.speakers: list[str] = []
        self.origin_s, self._origin = Fraction(0), 0.0
        self.position = 0  # of the next packet's sound, in frames from the origin
        self.wanted_from = 0
        self.may_count = False
        self.first_hole: int | None = None
        self.broken = False
        self.steady: tuple[Packet, int] | None = None
        """A decoded packet from which the next can be counted, and its position."""
        self.usual = 0  # the frames in that packet
        self._name = track.codec_context.name
        if self._name in CHECKSUMMED:
            track.codec_context.options = {"err_detect": "crccheck+explode"}
        self.is_pcm = self._name.startswith("pcm_") and self._name[4:] not in ("dvd", "bluray")
        self._tick = float(track.time_base or 0)
        self._last: Packet | None = None
        self._held: deque[tuple[Packet, int]] = deque()
        self._skipped = False  # The decoder has missed packets before those that are held.
        self._doubted: list[tuple[Packet, list[av.AudioFrame]]] | None = None
        self._fifo, self._fifo_from = av.AudioFifo(), 0
        self._to_float = av.AudioResampler("flt")
        self._pieces: deque[tuple[int, Audio]] = deque()

    @property
    def can_enter(self) -> bool:
        """Whether a pre-roll gives the right samples, and not only the right number of them."""
        plain_aac = self._name == "aac" and self.track.codec_context.profile == "LC"
        return self.is_pcm or plain_aac or self._name in FORGETFUL

    def has_reached(self, position: int) -> bool:
        return self.position >= position

    def feed(self, packet: Packet) -> None:
        frames = self._count(packet) if self.steady and self.may_count else 0
        if frames and self.position + frames <= self.wanted_from:
            self._skipped |= len(self._held) == self._held.maxlen
            self._held.append((packet, self.position))
            self.position += frames
        else:
            self._catch_up()
            self._decode(packet)

    def leap(self, position: int) -> None:
        """The next packet will be the one at `position`."""
        self._held.clear()
        self.position, self._skipped = position, True

    def take(self, start: int, frames: int) -> Audio:
        """`(channels, frames)` that have been fed. What is before them is let go."""
        self._drain()
        self._prove()
        while self._pieces and self._pieces[0][0] + len(self._pieces[0][1]) <= start:
            self._pieces.popleft()
        audio = np.zeros((self.channels, frames), np.float32)  # Holes stay so.
        for position, piece in self._pieces:
            first, end = max(start, position), min(start + frames, position + len(piece))
            if first < end:
                audio[:, first - start : end - start] = piece[first - position : end - position].T
        return audio

    def _count(self, packet: Packet) -> int:
        """The frames in a packet, or 0 where only decoding can tell."""
        stamp = packet.pts
        if stamp is None or packet.is_corrupt or packet.is_discard or not self.steady:
            return 0
        if stamp * self._tick - self._origin > self.position / self.rate + self._holes.least_s:
            return 0
        if packet.has_sidedata("skip_samples"):
            return 0
        if self._name in CONSTANT:
            return self.usual
        if self.is_pcm:
            frames, rest = divmod(packet.size * self.usual, self.steady[0].size)
            return 0 if rest else frames
        stated, tick = (packet.duration or 0) * self._tick * self.rate, self._tick * self.rate
        if self._name == "vorbis":
            return round(stated) if round(tick, 6) == 1 else 0
        return self.usual if self._name in STATED and abs(stated - self.usual) < tick else 0

    def _catch_up(self) -> None:
        held, end = list(self._held), self.position
        self._held.clear()
        if self._skipped:
            if len(held) != self._held.maxlen:
                raise Unsure
            self._last, self._skipped = held.pop(0)[0], False
            self.track.codec_context.flush_buffers()
            try:
                self._last.decode()  # which may give nothing, as in Vorbis
            except av.FFmpegError:
                raise Unsure from None
            self._doubted = [(self._last, [])] if self._name == "aac" else None
        if held:
            self.position = held[0][1]
            for packet, _ in held:
                self._decode(packet)
            if self.position != end and not self.broken:
                raise Unsure

    def _decode(self, packet: Packet) -> None:
        """Bytes that are not sound may follow the track, as tags do in MP3, but not break it."""
        before, self.steady = self.position, None
        if self.broken and not packet.size:
            return
        try:
            frames = packet.decode()
        except av.FFmpegError:
            self.broken = True
            return
        for frame in frames:
            self._place(frame, packet)
        if self._doubted is not None and packet.size:
            if self.position > self.wanted_from:
                self._doubted.append((packet, frames))
            else:
                self._doubted = [(packet, [])]
        whole = len(frames) == 1 and self.position - before == frames[0].samples
        if whole and before and packet.size and not packet.has_sidedata("skip_samples"):
            self.steady = packet, before
            if self.usual != frames[0].samples:
                self.usual = frames[0].samples
                self._held = deque(maxlen=PRE_ROLL_S * self.rate // max(self.usual, 120) + 2)
        self._last = packet

    def _place(self, frame: av.AudioFrame, packet: Packet) -> None:
        if not self.rate:
            self._begin(frame)
        if self.broken:
            raise self._fault("its sound is damaged")
        if frame.sample_rate != self.rate or frame.layout.nb_channels != self.channels:
            raise self._fault("its rate or channel count changes")
        late = round(((frame.time or 0.0) - self._origin) * self.rate) - self.position
        if self.position + late > MAX_HOURS * 3600 * self.rate:
            message = f"The timestamps of {self._path} run past {MAX_HOURS} hours. Divide it."
            raise MmsepError(Code.OVER_LIMIT, message)
        if late > (self._holes.least_s * self.rate if self.position else 0):
            if self.position and self._last is not None:
                wanted = self.position + late > self.wanted_from
                if wanted and self._holes.is_damage(self._last, packet):
                    raise self._fault("its sound is damaged")
                self.first_hole = self.first_hole or self.position
            self.position += late
        if self.position + frame.samples > self.wanted_from:
            if self._fifo_from + self._fifo.samples != self.position:
                self._drain()
                self._fifo_from = self.position
            frame.pts = None  # or the FIFO insists on exact timestamps
            try:
                self._fifo.write(frame)
            except ValueError:
                raise self._fault("its sample format or speakers change") from None
        self.position += frame.samples

    def _begin(self, frame: av.AudioFrame) -> None:
        """Sound and picture share the file's origin: a track that starts late is led by silence."""
        self.rate, self.channels = frame.sample_rate, frame.layout.nb_channels
        self.speakers = [channel.name for channel in frame.layout.channels]
        sound_s = Fraction(frame.pts or 0) * (self.track.time_base or 0)
        self.origin_s = sound_s if self._picture_s is None else min(sound_s, self._picture_s)
        self._origin = float(self.origin_s)

    def _drain(self) -> None:
        """Converts many frames at once, which is several times quicker than one by one."""
        if self._fifo.samples and (joined := self._fifo.read()):
            for converted in self._to_float.resample(joined):
                samples = converted.to_ndarray().reshape(-1, self.channels)
                self._pieces.append((self._fifo_from, samples.astype(np.float32, copy=False)))
                self._fifo_from += len(samples)

    def _prove(self) -> None:
        """AAC that comes out the same a second time has drawn nothing from the noise generator."""
        if not self._doubted or len(self._doubted) == 1:
            return
        self.track.codec_context.flush_buffers()  # It may have ended. The generator runs on.
        for packet, frames in self._doubted:
            again = packet.decode()
            if frames and _samples(frames) != _samples(again):
                raise Unsure(of_samples=True)
        self._doubted = [(self._doubted[-1][0], [])]

    def _fault(self, cause: str) -> MmsepError:
        return unreadable(self._path, f"{cause} at {self.position / self.rate:.1f} s")


def _samples(frames: list[av.AudioFrame]) -> list[bytes]:
    return [
        bytes(plane)[: frame.samples * frame.format.bytes]
        for frame in frames
        for plane in frame.planes
    ]
