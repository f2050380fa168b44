"""Answers about a call, and the checkpoint of a run that waits for some."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from pydantic_core import from_json

from . import _native
from ._call import Call
from ._outcomes import describe


@dataclass(frozen=True)
class Allow:
    """Run the call."""


@dataclass(frozen=True)
class Deny:
    """Reject the call, giving the script this reason."""

    reason: str = "it was not approved"


@dataclass(frozen=True)
class Replace:
    """Run the call with these arguments instead. They are validated again."""

    args: Mapping[str, object]


@dataclass(frozen=True)
class Later:
    """No answer yet. The run pauses when it can go no further."""


Approval: TypeAlias = Allow | Deny | Replace | Later | bool
ApprovalHook: TypeAlias = Callable[[Call], Approval | Awaitable[Approval]]


def encode_approval(approval: object) -> str:
    form: object
    match approval:
        case True | Allow():
            form = "allow"
        case False:
            form = {"deny": Deny.reason}
        case Deny(reason):
            form = {"deny": str(reason)}
        case Replace(args):
            form = {"replace": dict(args)}
        case Later():
            form = "later"
        case _:
            raise TypeError(f"an approval must be True, False, Allow(), Deny(), Replace() or Later(), not {approval!r}")
    return _native.encode(form, "approval")


def hook_failed(error: BaseException) -> Deny:
    return Deny(f"the approval hook failed: {describe(error)}")


@dataclass(frozen=True)
class PendingCall:
    """A call that waits for approval."""

    id: str
    tool: str
    args: Any


class Checkpoint:
    """A paused run. It holds the script, and the arguments and results of its calls."""

    def __init__(self, json: str) -> None:
        self._json = json
        self.pending = [PendingCall(**call) for call in from_json(_native.pending_calls(json))]
        """The calls that wait for a decision."""

    @classmethod
    def from_json(cls, json: str) -> Self:
        """Reads what `to_json` wrote, here or in Rust, in this release or an earlier one."""
        return cls(json)

    def to_json(self) -> str:
        return self._json

    def __repr__(self) -> str:
        return f"Checkpoint(pending={self.pending!r})"
