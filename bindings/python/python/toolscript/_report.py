"""What a run gives the model and the host."""

from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

from pydantic_core import from_json

from . import _native
from ._approval import Checkpoint
from ._call import Media

Provider: TypeAlias = Literal["anthropic", "openai", "openai-responses", "gemini"]
Ending: TypeAlias = Literal["completed", "terminated", "failed", "cancelled", "paused"]


@dataclass(frozen=True)
class CallSummary:
    """A call in a report or an event. Times count from the start of the run."""

    id: str
    tool: str
    args: str
    """The start of the arguments' JSON, for display."""
    status: Literal["done", "failed", "denied", "not_started", "running", "unknown"]
    error: str | None
    reused: bool
    queued_ms: float
    started_ms: float | None
    ended_ms: float | None


@dataclass(frozen=True)
class Failure:
    """Why a run failed."""

    kind: str
    limit: str | None
    """The name of the limit, if `kind` is "limit"."""
    message: str
    line: int | None
    column: int | None
    excerpt: str | None
    hint: str | None
    mistakes: list["Failure"]
    """What the check found, if `kind` is "check"."""

    @classmethod
    def _read(cls, members: dict[str, Any]) -> "Failure":
        own = {field.name: members[field.name] for field in fields(cls)}
        own["mistakes"] = [cls._read(mistake) for mistake in own["mistakes"]]
        return cls(**own)


@dataclass(frozen=True)
class Retained:
    """The output of a retained tool, as it reached the model."""

    name: str
    args: Any
    output: str

    @classmethod
    def read(cls, text: str) -> list[Self]:
        """The entries in a stored result, so that a resumed conversation knows which skills are loaded."""
        return [cls(**entry) for entry in from_json(_native.read_retained(text))]


class Report:
    """The result of a top-level call. The model gets `text` and `media`."""

    def __init__(self, native: _native.Report, exceptions: dict[str, BaseException]) -> None:
        self._native = native
        self.exceptions = exceptions
        """What tools and hooks raised, with their tracebacks, by the id of the call."""

    @classmethod
    def from_json(cls, json: str) -> Self:
        """Reads what `to_json` wrote, which has no `exceptions`."""
        return cls(_native.Report(json), {})

    @cached_property
    def _members(self) -> Any:
        return from_json(self._native.to_json())

    @property
    def text(self) -> str:
        """What the model reads: retained context, output, the error and the list of calls."""
        return self._native.text

    @property
    def is_error(self) -> bool:
        """The error flag for the model's API."""
        return self._native.is_error

    @property
    def terminates_turn(self) -> bool:
        return self._native.terminates_turn

    @property
    def checkpoint(self) -> Checkpoint | None:
        """For a paused run, what to give `Session.resume`."""
        json = self._native.checkpoint
        return None if json is None else Checkpoint(json)

    @property
    def ending(self) -> Ending:
        ending: Ending = self._members["ending"]
        return ending

    @property
    def error(self) -> Failure | None:
        error = self._members["error"]
        return None if error is None else Failure._read(error)

    @property
    def output(self) -> str:
        """Only what the script printed."""
        return str(self._members["output"])

    @property
    def media(self) -> list[Media]:
        return [Media(item["mime_type"], b64decode(item["data"])) for item in self._members["media"]]

    @property
    def calls(self) -> list[CallSummary]:
        return [CallSummary(**call) for call in self._members["calls"]]

    @property
    def retained(self) -> list[Retained]:
        return Retained.read(self.text)

    @property
    def undelivered(self) -> list[CallSummary]:
        """The retained calls that succeeded, but whose context will not reach the model."""
        return [CallSummary(**call) for call in self._members["undelivered"]]

    @property
    def model_override(self) -> str | None:
        """What the last successful call asked for: a model, or an empty string for the default one."""
        override = self._members["model_override"]
        if override is None:
            return None
        return "" if override == "cleared" else str(override["set"])

    @property
    def run_id(self) -> str:
        """For `reuse`."""
        return str(self._members["run_id"])

    @property
    def cpu_ms(self) -> float:
        return float(self._members["cpu_ms"])

    def to_json(self) -> str:
        """As `toolscript run --json` prints it."""
        return self._native.to_json()

    def __repr__(self) -> str:
        return f"Report(ending={self.ending!r}, text={self.text!r})"


def messages(provider: Provider, reports: Iterable[Report]) -> list[dict[str, Any]]:
    """What to append to the conversation for the reports of one model turn. Each call needs the model's `id`."""
    return list(from_json(_native.messages(provider, [report._native for report in reports])))
