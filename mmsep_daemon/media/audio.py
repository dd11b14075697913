"""Opens a recording with the reader that suits it."""

from pathlib import Path

from mmsep_daemon.media.files import check_readable
from mmsep_daemon.media.lossless import LosslessFile
from mmsep_daemon.media.source import Source
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.messages import MAX_CHANNELS, MAX_RATE, MIN_RATE


def open_audio(path: Path) -> Source:
    check_readable(path)
    source: Source | None = LosslessFile.open(path)
    if source is None:
        from mmsep_daemon.media.decoded import DecodedFile  # PyAV is slow to import

        source = DecodedFile(path)
    if not (MIN_RATE <= source.rate <= MAX_RATE and source.channels <= MAX_CHANNELS):
        source.close()
        raise MmsepError(
            Code.OVER_LIMIT,
            f"{path} has {source.channels} channels at {source.rate} Hz. Export it with up to "
            f"{MAX_CHANNELS} channels, at {MIN_RATE} to {MAX_RATE} Hz.",
        )
    return source
