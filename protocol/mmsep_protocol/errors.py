"""Stable error codes, and the one exception that carries them."""

from enum import StrEnum


class Code(StrEnum):
    """Why something failed. A released code keeps its meaning."""

    BAD_MESSAGE = "bad_message"
    VERSION_MISMATCH = "version_mismatch"
    BAD_REQUEST = "bad_request"
    FILE_NOT_FOUND = "file_not_found"
    UNREADABLE_AUDIO = "unreadable_audio"
    UNREADABLE_PICTURE = "unreadable_picture"
    BAD_REGION = "bad_region"
    UNWRITABLE_OUTPUT = "unwritable_output"
    WOULD_CLIP = "would_clip"
    UNKNOWN_QUERY = "unknown_query"
    UNKNOWN_MODEL = "unknown_model"
    BAD_MODEL = "bad_model"
    DOWNLOAD_FAILED = "download_failed"
    UNSUPPORTED = "unsupported"
    UNKNOWN_JOB = "unknown_job"
    STEMS_GONE = "stems_gone"
    OVER_LIMIT = "over_limit"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    WORKER_DIED = "worker_died"
    DAEMON_UNAVAILABLE = "daemon_unavailable"
    INTERNAL = "internal"


class MmsepError(Exception):
    """A failure whose message names the cause and the next step.

    `code` is a `Code`, or any other string that a newer daemon sent.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
