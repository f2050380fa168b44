"""What a workflow and its worker say to each other through the local activity that advances a script.

A request stays out of the workflow's history. A reply is stored there, so its form has to stay readable.
"""

from typing import Literal, NotRequired, TypedDict

from .._base_session import Scope

ADVANCE = "toolscript_advance"

# A reply goes in pages, each of which is a payload: the token, one of these two marks, and the next part of the JSON.
PAGE_BYTES = 1_000_000
TOKEN_BYTES = 32
MORE, LAST = b"+", b"."
# In place of a page: the worker does not have the session as the token describes it.
UNKNOWN_TOKEN = b""


def question_key(call_id: str) -> str:
    """The key of a call's approval question. The key of a call or a timer is its id."""
    return f"{call_id}?"


class TopLevelCall(TypedDict):
    name: str
    args: str
    id: str | None
    run_id: str
    specs: list[str] | None
    """The specs of a framework's tools, or None for the plugin's tools."""
    is_cancelled: bool


class RunSnapshot(TypedDict):
    """All that a worker needs to start a run, or to go on with another's."""

    start: TopLevelCall
    journal: str
    known: list[str]
    """The keys of what the workflow has been given and has not seen end."""


class Completion(TypedDict):
    """A result, a failure, a decision, or a timer that is due."""

    kind: Literal["answer", "fail", "decide", "fire"]
    id: str
    json: NotRequired[str]
    options: NotRequired[str | None]


class AdvanceRequest(TypedDict):
    session: int
    scope: Scope
    token: str | None
    """The token of the last page that was received. Without one, the worker makes the session anew."""
    store: NotRequired[dict[str, str]]
    """Each stored value as JSON. It is sent only when there is no token."""
    snapshot: NotRequired[RunSnapshot]
    completions: NotRequired[list[Completion]]
    """A request with none asks for the next page."""
    history_bytes: int
    history_events: int


class AdvanceReply(TypedDict, total=False):
    entries: str
    """The journal's new entries."""
    calls: list[tuple[str, str, str]]
    """Each id, tool and JSON of the arguments. For an activity, those are a list."""
    questions: list[tuple[str, str, str]]
    timers: list[tuple[str, int]]
    ended: list[str]
    """The keys of what the run no longer waits for."""
    at_once: int
    """How many results the history has room for."""
    report: str
    stored: dict[str, str | None]
    """With the report: what has changed in the store."""
