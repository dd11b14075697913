"""What can be refused without opening the audio or picture, so that it is refused at once."""

from pathlib import Path

from mmsep_daemon.engines import catalogue
from mmsep_daemon.media.files import check_readable, check_writable
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import MAX_HOURS, File, Generate, Samples, Separate, Work
from mmsep_protocol.times import parse_fps, parse_offset, parse_time


def admit(request: Separate | Generate, home: Home) -> None:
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
    catalogue.choose(request, home)
    if isinstance(request, Separate):
        _check_audio(request.audio)
    for path in dict.fromkeys(segment.path for segment in request.picture):
        check_readable(_absolute(path), Code.UNREADABLE_PICTURE)
    if request.output:
        check_writable(_absolute(request.output))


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


def _check_audio(audio: File | Samples) -> None:
    if isinstance(audio, File):
        check_readable(_absolute(audio.path))
    elif audio.frames == 0:
        raise MmsepError(Code.BAD_REGION, "The audio has no frames. Send at least one.")
    elif audio.frames > MAX_HOURS * 3600 * audio.rate:
        raise MmsepError(Code.OVER_LIMIT, f"The audio is over {MAX_HOURS} hours long. Divide it.")


def _absolute(text: str) -> Path:
    if not (path := Path(text)).is_absolute():
        raise MmsepError(
            Code.BAD_REQUEST,
            f'"{text}" is not a full path, and the daemon has no current folder. Give one.',
        )
    return path
