"""What a handler gives or raises, and the forms in which the native half takes that."""

import logging
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass

from . import _native
from ._call import Output, ToolError

logger = logging.getLogger("toolscript")

NEVER_STARTED = '{"kind": "failed", "message": "it was never started", "not_started": true}'


class Suspend(BaseException):
    """From a handler: the call has not been made, and the run is suspended once it can go no further."""


class Abort(BaseException):
    """From a handler: cancel the run, and raise this one's `__cause__` to its caller."""


@dataclass
class RunSuspended(Exception):
    """The run waits only for calls that were suspended."""

    entries: str
    """The journal's new entries."""
    calls: list[str]


def join_journals(*journals: str) -> str:
    """Concatenates JSON arrays as text, since parsing them could change a number."""
    return "[" + ",".join(journal[1:-1] for journal in journals if journal != "[]") + "]"


def describe(error: BaseException) -> str:
    with suppress(Exception):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


def unencodable_result(tool: str, reason: Exception) -> ToolError:
    return ToolError(f"{tool} ran, but {reason}", outcome_unknown=True)


def encode_error(exception: BaseException) -> str:
    error = exception if isinstance(exception, ToolError) else ToolError(describe(exception))
    form = {"kind": error.kind, "message": str(error), "outcome_unknown": error.outcome_unknown}
    try:
        return _native.encode(form | {"data": error.data}, "error")
    except TypeError as refusal:
        return _native.encode(form | {"message": f"{error} ({refusal})"}, "error")


def encode_output_options(output: Output) -> str:
    media = [{"mime_type": item.mime_type, "data": b64encode(item.data).decode()} for item in output.media]
    options = {"media": media, "terminate_turn": output.terminate_turn, "model_override": output.model_override}
    return _native.encode(options, "output")


def split_output(result: object) -> tuple[object, str | None]:
    """A tool's value, and the JSON of its options if it is an `Output`."""
    if isinstance(result, Output):
        return result.value, encode_output_options(result)
    return result, None
