"""One call of a tool, and what the tool can give back."""

import json
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol, get_args

from pydantic_core import from_json

from . import _native

ErrorKind = Literal["failed", "invalid_arguments", "denied", "timeout", "too_large"]


class NestedCall(Protocol):
    """What a framework's adapter needs of a call."""

    @property
    def id(self) -> str: ...
    @property
    def tool(self) -> str: ...
    @property
    def args(self) -> Any: ...


class Call:
    """A call as its tool, or an approval hook, sees it."""

    __slots__ = ("_is_under_way", "_native")

    def __init__(self, native: _native.Call) -> None:
        self._native = native
        self._is_under_way = True

    @property
    def id(self) -> str:
        """Unique, and the same after a resume, so it serves as an idempotency key."""
        return self._native.id

    @property
    def tool(self) -> str:
        """The tool's exact name."""
        return self._native.tool

    @property
    def args(self) -> Any:
        """The arguments as plain data. They fit the tool's schema."""
        return from_json(self._native.args)

    @property
    def run_id(self) -> str:
        return self._native.run_id

    @property
    def parent_id(self) -> str | None:
        """The `id` that the top-level call was given."""
        return self._native.parent_id

    @property
    def needs_approval(self) -> bool:
        return self._native.needs_approval

    @property
    def read_only(self) -> bool:
        return self._native.read_only

    @property
    def is_cancelled(self) -> bool:
        """For a blocking function, which cannot be interrupted, to know that it should stop."""
        return self._native.is_cancelled

    def progress(self, message: str) -> None:
        """Tells the session's listeners how the call is getting on."""
        self._native.progress(message)

    def __repr__(self) -> str:
        return f"Call(id={self.id!r}, tool={self.tool!r})"


def encode_model_args(args: object) -> str:
    """The arguments of a model's call as JSON text, which they may be already."""
    if isinstance(args, str):
        return args
    try:
        return _native.encode(args, "args")
    except TypeError:
        # A model can write what we would not, such as 1e999. The core answers that as it would the model's own text.
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(args)
        raise


CURRENT: ContextVar[Call | None] = ContextVar("toolscript_call", default=None)


def current_call() -> Call:
    """The call that the running tool is serving."""
    call = CURRENT.get()
    if call is None:
        raise LookupError("current_call() is for use inside a tool")
    return call


def enclosing_call() -> _native.Call | None:
    """The call whose tool is running now, if any.

    A run that a tool starts is ordered inside that call. For example, a sub-agent's script that a barrier tool starts
    must not wait for that barrier to end.
    """
    call = CURRENT.get()
    return call._native if call is not None and call._is_under_way else None


@dataclass(frozen=True, repr=False)
class Media:
    """An image or an audio clip for the model."""

    mime_type: str
    data: bytes

    def __repr__(self) -> str:
        return f"Media({self.mime_type!r}, {len(self.data)} bytes)"


@dataclass(frozen=True)
class Output:
    """A tool's value, with what the result asks of the host."""

    value: object = None
    _: KW_ONLY
    media: Sequence[Media] = ()
    """It goes to the model, and never enters the script."""
    terminate_turn: bool = False
    """Ends the run and the model's turn. The script never sees this result."""
    model_override: str | None = None
    """The model to use from the next turn. An empty string asks for the default one."""


class ToolError(Exception):
    """Fails a call with this message. Any other exception fails it too, with its class and text."""

    def __init__(
        self, message: str, *, data: object = None, kind: ErrorKind = "failed", outcome_unknown: bool = False
    ) -> None:
        if kind not in get_args(ErrorKind):
            raise ValueError(f"the kind {kind!r} is not one of {', '.join(get_args(ErrorKind))}")
        super().__init__(message)
        self.data = data
        """The error's `data` in the script."""
        self.kind = kind
        self.outcome_unknown = outcome_unknown
        """The call may have taken effect all the same, as after a lost connection."""
