"""A paused script in the message history.

To the framework it is a call of `exec` that waits for approval. The application is shown the nested calls in its place,
and its answers to those are handed to `exec`. The record is in the metadata of the response that made the call, which
is stored with the history and is not sent to the model. A history may be stored by appending, so the record of a later
pause is also in an empty request of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypedDict

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserError,
)
from pydantic_core import from_json

from .._adapter import Conversation, Pause

KEY = "toolscript"


class WaitingCall(TypedDict):
    tool: str
    args: str
    kind: Literal["approval", "external"]
    metadata: dict[str, Any] | None


class PauseRecord(TypedDict):
    round: int
    """How often the script has paused."""
    pause: Pause | None
    """None for a script that has not started, because `exec` itself waits for approval."""
    waiting: dict[str, WaitingCall]
    content: str
    """What its tools have given for the model so far, as the JSON of a message history."""


class Resumption(NamedTuple):
    record: PauseRecord | None
    results: DeferredToolResults


def _last_turn(messages: Sequence[ModelMessage]) -> Sequence[ModelMessage]:
    """The last response, and the requests after it."""
    for index in reversed(range(len(messages))):
        if isinstance(messages[index], ModelResponse):
            return messages[index:]
    return []


def last_response(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((message for message in _last_turn(messages) if isinstance(message, ModelResponse)), None)


def records(messages: Sequence[ModelMessage]) -> dict[str, PauseRecord]:
    """The latest of each, by the id of the `exec` call."""
    found = (entry for message in _last_turn(messages) for entry in (message.metadata or {}).get(KEY, {}).items())
    return dict(sorted(found, key=lambda entry: entry[1]["round"]))


def keep(messages: Sequence[ModelMessage], id: str, record: PauseRecord | None) -> None:
    """Stores a record, or with None removes it."""
    response, kept = last_response(messages), records(messages)
    if response is None or (record is None and id not in kept):
        return
    kept.pop(id, None)
    if record is not None:
        kept[id] = record
    # A new dict, since the caller's copy of the history shares the old one.
    metadata = {key: value for key, value in (response.metadata or {}).items() if key != KEY}
    if kept:
        metadata[KEY] = kept
    response.metadata = metadata or None


def name_waiting_calls(
    messages: list[ModelMessage], requests: DeferredToolRequests, conversation: Conversation
) -> None:
    """Lists the nested calls that wait in place of their `exec`."""
    kept = records(messages)
    for script in [call for call in requests.approvals if call.tool_name == "exec"]:
        record = kept.get(script.tool_call_id)
        if record is None or record["pause"] is None:
            keep(messages, script.tool_call_id, {"round": 0, "pause": None, "waiting": {}, "content": "[]"})
            continue
        record["pause"] = conversation.with_latest_store(record["pause"])
        if record["round"] > 1:
            messages.append(ModelRequest([], metadata={KEY: {script.tool_call_id: record}}))
        requests.approvals.remove(script)
        requests.metadata.pop(script.tool_call_id, None)
        requests.validated_args.pop(script.tool_call_id, None)
        for id, waiting in record["waiting"].items():
            args = from_json(waiting["args"])
            listed = requests.approvals if waiting["kind"] == "approval" else requests.calls
            listed.append(ToolCallPart(waiting["tool"], args, id))
            requests.validated_args[id] = args
            if waiting["metadata"] is not None:
                requests.metadata[id] = waiting["metadata"]


def address_results_to_scripts(messages: Sequence[ModelMessage], given: DeferredToolResults) -> DeferredToolResults:
    """As the framework needs them: each paused `exec` is approved, and has its calls' results as metadata."""
    response, kept = last_response(messages), records(messages)
    parts = (part for message in _last_turn(messages) for part in message.parts)
    ended = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
    results = replace(given, approvals=dict(given.approvals), calls=dict(given.calls), metadata=dict(given.metadata))
    for call in response.tool_calls if response else []:
        script = call.tool_call_id
        if call.tool_name != "exec" or script in ended:
            continue
        if script not in kept:
            if script in given.approvals:
                raise UserError(
                    f"the paused script {script!r} is not in this history: keep the `metadata` of each ModelResponse"
                )
            continue
        own = DeferredToolResults()
        for id, waiting in kept[script]["waiting"].items():
            if waiting["kind"] == "approval" and id in results.approvals:
                own.approvals[id] = results.approvals.pop(id)
            elif waiting["kind"] == "external" and id in results.calls:
                own.calls[id] = results.calls.pop(id)
            if id in results.metadata:
                own.metadata[id] = results.metadata.pop(id)
        if kept[script]["pause"] is not None:
            results.approvals.setdefault(script, True)
            results.metadata[script] = {KEY: Resumption(kept[script], own)}
    return results


def resumed(messages: Sequence[ModelMessage], id: str, metadata: Any) -> Resumption:
    """What `address_results_to_scripts` left for a script. A handler that approves `exec` inline leaves nothing."""
    left = metadata.get(KEY) if isinstance(metadata, dict) else None
    return left if isinstance(left, Resumption) else Resumption(records(messages).get(id), DeferredToolResults())
