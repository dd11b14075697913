"""What can be refused without opening the audio, so that it is refused at once."""

from pathlib import Path

from mmsep_daemon.engines import catalogue
from mmsep_daemon.media.files import check_readable, check_writable
from mmsep_protocol.errors import Code, MmsepError
from mmsep_protocol.home import Home
from mmsep_protocol.messages import MAX_HOURS, File, Separate
from mmsep_protocol.times import parse_fps, parse_time


def admit(request: Separate, home: Home) -> None:
    if fault := _contradiction(request):
        raise MmsepError(Code.BAD_REQUEST, fault)
    for time in (request.start, request.end, request.handles):
        if time is not None:
            parse_time(time)
    if request.fps:
        parse_fps(request.fps)
    catalogue.choose(request, home)
    if isinstance(request.audio, File):
        check_readable(_absolute(request.audio.path))
    elif request.audio.frames == 0:
        raise MmsepError(Code.BAD_REGION, "The audio has no frames. Send at least one.")
    elif request.audio.frames > MAX_HOURS * 3600 * request.audio.rate:
        raise MmsepError(Code.OVER_LIMIT, f"The audio is over {MAX_HOURS} hours long. Divide it.")
    if request.output:
        check_writable(_absolute(request.output))


def _contradiction(request: Separate) -> str | None:
    mixes = [db for db in (request.keep_db, request.remove_db) if db is not None]
    queries = [query.strip().casefold() for query in request.queries]
    if request.split and (queries or request.negative or mixes):
        return "A split makes its own three stems. Leave out the query, negative, keep and remove."
    if not request.split and not (queries and all(queries)):
        return 'The query is missing or empty. Name the sound to separate, such as "dog barking".'
    if len(set(queries)) < len(queries):
        return "The same query is given twice. Give each once."
    if len(mixes) > 1:
        return "Keep and remove contradict each other. Give one of them."
    if request.channels == ():
        return "The list of channels is empty. Name at least one, or leave the list out."
    return None


def _absolute(text: str) -> Path:
    if not (path := Path(text)).is_absolute():
        raise MmsepError(
            Code.BAD_REQUEST,
            f'"{text}" is not a full path, and the daemon has no current folder. Give one.',
        )
    return path
