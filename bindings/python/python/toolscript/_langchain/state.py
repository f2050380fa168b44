"""What the middleware keeps in the graph's state, and so in its checkpoints."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage

from .._adapter import Pause
from .results import CallResult


class ScriptState(TypedDict):
    """A script between two steps of the graph."""

    pause: Pause | None
    interrupted: list[ToolCall]
    """Its calls that interrupt the graph. Each is made in a step of its own, which a resume can safely run again."""
    answers: dict[str, CallResult]
    """What those gave, by id."""
    added: list[BaseMessage]
    """What its tools add to the conversation. That has to come after the script's result."""
    ends_turn: bool


def _merge(records: dict[str, ScriptState], changes: dict[str, ScriptState | None]) -> dict[str, ScriptState]:
    return {id: record for id, record in {**records, **changes}.items() if record is not None}


class CodeModeState(AgentState[Any]):
    toolscript_conversation: NotRequired[Annotated[str, PrivateStateAttr]]
    toolscript_tools: NotRequired[Annotated[list[str], PrivateStateAttr]]
    """The names of the tools that the model was last offered, after all middleware."""
    toolscript_scripts: NotRequired[Annotated[dict[str, ScriptState], PrivateStateAttr, _merge]]
    """By the id of the `exec` call."""


def unanswered_calls(messages: Sequence[AnyMessage]) -> set[str | None]:
    """The ids of the model's last calls that have no result. None count once a person has said something else."""
    answered: set[str] = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            return {call["id"] for call in calls} - answered
        answered.add(message.tool_call_id)
    return set()
