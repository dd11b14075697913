"""What can be refused without opening the audio or picture, so that it is refused at once."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mmsep_daemon.engines import catalogue
from mmsep_daemon.media.files import check_readable, check_writable, home_unwritable
from mmsep_daemon.service.host import Errand, Host
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.framing import SAMPLE_BYTES
from mmsep_protocol.home import Home
from mmsep_protocol.messages import MAX_HOURS, File, Generate, Samples, Separate, Work
from mmsep_protocol.records import Record
from mmsep_protocol.times import parse_fps, parse_offset, parse_time


class Admission:
    """Checks a request, on an errand, since its paths may be on a drive that has stalled."""

    def __init__(self, host: Host, request: Separate | Generate) -> None:
        self._host = host
        self._trying = host.home.path, Code.INTERNAL
        self._errand = Errand(host, partial(admit, request, host.home, self._note))

    @property
    def over(self) -> bool:
        return self._errand.over

    def grant(self, record: Record) -> str:
        """Saves the job's record and names its model, or raises its refusal."""
        try:
            model = self._errand.result().info.name
        except TimeoutError:
            path, code = self._trying
            raise MmsepError(
                code,
                f"{path} did not answer in {self._host.settings.stall_s:g} s. "
                "Check its drive and the network, and try again.",
            ) from None
        try:
            record.save(self._host.home)
        except OSError as error:
            raise home_unwritable(error) from None
        return model

    def _note(self, path: Path, code: Code) -> None:
        self._trying = path, code


def admit(
    request: Separate | Generate, home: Home, note: Callable[[Path, Code], None] = lambda *_: None
) -> catalogue.Entry:
    """The model that will take the request. `note` is told each path before it is touched."""

    def trying(text: str, code: Code) -> Path:
        note(path := _absolute(text), code)
        return path

    _check_fields(request)
    model = catalogue.choose(request, home)
    if isinstance(request, Separate):
        if isinstance(request.audio, File):
            check_readable(trying(request.audio.path, Code.UNREADABLE_AUDIO))
        else:
            _check_samples(request.audio, home.spool)
    for path in dict.fromkeys(segment.path for segment in request.picture):
        check_readable(trying(path, Code.UNREADABLE_PICTURE), Code.UNREADABLE_PICTURE)
    if request.output:
        check_writable(trying(request.output, Code.UNWRITABLE_OUTPUT))
    return model


def _check_fields(request: Separate | Generate) -> None:
    if isinstance(request, Separate):
        fault, times = _separation_fault(request), [request.handles, None]
    else:
        fault, times = _generation_fault(request), [request.duration, *(request.hits or ())]
    if fault := fault or _picture_fault(request):
        raise MmsepError(Code.BAD_REQUEST, fault)
    for time in (request.start, request.end, *times):
        if time is not None:
            parse_time(time)
    for segment in request.picture:
        if segment.offset is not None:
            parse_offset(segment.offset)
    if request.fps:
        parse_fps(request.fps)


def _separation_fault(request: Separate) -> str | None:
    mixes = [db for db in (request.keep_db, request.remove_db) if db is not None]
    queries = [query.strip().casefold() for query in request.queries]
    if request.split and (queries or request.negative or request.picture or mixes):
        return (
            "A split makes its own three stems. "
            "Leave out the query, negative, picture, keep and remove."
        )
    if not all(queries) or not (queries or request.split or request.picture):
        return 'The query is missing or empty. Name the sound to separate, such as "dog barking".'
    if len(set(queries)) < len(queries):
        return "The same query is given twice. Give each once."
    if len(mixes) > 1:
        return "Keep and remove contradict each other. Give one of them."
    if request.channels == ():
        return "The list of channels is empty. Name at least one, or leave the list out."
    return None


def _generation_fault(request: Generate) -> str | None:
    if not ((request.query or "").strip() or request.picture):
        return 'There is no picture and no query. Give a video, or name a sound such as "rain".'
    if request.duration is not None and request.end is not None:
        return "An end and a duration contradict each other. Give one of them."
    if request.hits == ():
        return "The list of hits is empty. Name at least one, or leave the list out."
    return None


def _picture_fault(request: Work) -> str | None:
    if any(s.end is not None and s.end <= s.start for s in request.picture):
        return "A segment of the picture ends before it starts. Give a later end."
    if request.crop is None:
        return None
    x, y, width, height = request.crop
    if not request.picture:
        return "There is a crop and no picture. Link a video, or leave the crop out."
    if min(width, height) == 0 or max(x + width, y + height) > 1 + 1e-6:
        return (
            "The crop is empty or leaves the frame. Give its left, top, width and height as "
            "fractions of the frame, such as 0.5,0,0.5,1 for the right half."
        )
    return None


def _check_samples(audio: Samples, spool: Path) -> None:
    if audio.frames == 0:
        raise MmsepError(Code.BAD_REGION, "The audio has no frames. Send at least one.")
    if audio.frames > MAX_HOURS * 3600 * audio.rate:
        raise MmsepError(Code.OVER_LIMIT, f"The audio is over {MAX_HOURS} hours long. Divide it.")
    needed, free = audio.frames * audio.channels * SAMPLE_BYTES, shutil.disk_usage(spool).free
    if needed > free:
        raise MmsepError(
            Code.OVER_LIMIT,
            f"The samples need {needed >> 20} MiB in {spool}, and {free >> 20} are free. "
            "Name a file in their place, or make room.",
        )


def _absolute(text: str) -> Path:
    if not (path := Path(text)).is_absolute():
        raise MmsepError(
            Code.BAD_REQUEST,
            f'"{text}" is not a full path, and the daemon has no current folder. Give one.',
        )
    return path
