"""A tool's message as a script's value, and a report as a message."""

import functools
from base64 import b64decode, b64encode
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from langchain_core.messages import ToolCall, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command
from pydantic_core import from_json

from .. import _native
from .._call import Media, Output, ToolError
from .._outcomes import unencodable_result
from .._report import Report


class CallResult(TypedDict):
    """What a call gave, in a form that a checkpoint can hold."""

    json: str
    is_error: bool
    media: NotRequired[list[dict[str, str]]]


def failure(message: str) -> CallResult:
    return {"json": _native.encode(message, "error"), "is_error": True}


def output_of(answer: CallResult, terminate_turn: bool) -> Output:
    value = from_json(answer["json"])
    if answer["is_error"]:
        raise ToolError(value)
    media = [Media(item["mime_type"], b64decode(item["base64"])) for item in answer.get("media", [])]
    return Output(value, media=media, terminate_turn=terminate_turn)


def recording_copy(tool: BaseTool, returned: list[object]) -> BaseTool:
    """A copy that notes what its function returns, since a message has only that value's text."""
    if type(tool) is not StructuredTool:
        return tool
    function, coroutine = tool.func, tool.coroutine
    changes: dict[str, object] = {}
    if function is not None:

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            returned.append(function(*args, **kwargs))
            return returned[-1]

        changes["func"] = call
    if coroutine is not None:

        @functools.wraps(coroutine)
        async def call_async(*args: object, **kwargs: object) -> object:
            returned.append(await coroutine(*args, **kwargs))
            return returned[-1]

        changes["coroutine"] = call_async
    return tool.model_copy(update=changes)


def _is_media(block: dict[str, Any]) -> bool:
    return block["type"] in ("image", "audio") and "base64" in block and "mime_type" in block


def call_result_of(message: ToolMessage | None, returned: list[object]) -> CallResult:
    if message is None:
        return {"json": "null", "is_error": False}
    if message.status == "error":
        return failure(message.text)
    is_blocks = isinstance(message.content, list) and any(isinstance(block, dict) for block in message.content)
    blocks: list[Any] = message.content_blocks if is_blocks else []
    media = [block for block in blocks if _is_media(block)]
    # Where middleware has changed the message, as to redact it, the script gets no more than the model would.
    if returned and not media and msg_content_output(returned[-1]) == message.content:
        try:
            return {"json": _native.encode(returned[-1], "result"), "is_error": False}
        except TypeError as error:
            # An object that is not data has only its text, here as for the model.
            if isinstance(returned[-1], dict | list | float):
                raise unencodable_result(str(message.name), error) from error
    others = [block for block in blocks if not _is_media(block)]
    value: object
    if not is_blocks:
        value = message.content
    elif all(block["type"] == "text" for block in others):
        value = "\n".join(block["text"] for block in others)
    else:
        value = others
    return {"json": _native.encode(value, "result"), "is_error": False, "media": media}


def split(result: Any, id: str | None) -> tuple[ToolMessage | None, list[Command[Any]]]:
    """A call's own message, and its commands without it, since the model never made that call."""
    own, commands = None, []
    for part in result if isinstance(result, list) else [result]:
        if isinstance(part, ToolMessage):
            own = part
        elif isinstance(part.update, dict) and "messages" in part.update:
            listed = part.update["messages"]
            messages = convert_to_messages(listed if isinstance(listed, list) else [listed])
            replies = [each for each in messages if isinstance(each, ToolMessage) and each.tool_call_id == id]
            own = replies[-1] if replies else own
            others = [each for each in messages if each not in replies]
            commands.append(replace(part, update=part.update | {"messages": others}))
        else:
            commands.append(part)
    return own, commands


def message_of(report: Report, call: ToolCall, terminal_result: object) -> ToolMessage:
    """It ends with a terminal result, as the message of a `return_direct` tool would."""
    text = report.text
    if terminal_result is not None:
        result = terminal_result if isinstance(terminal_result, str) else _native.encode(terminal_result, "result")
        text = f"{text}\n{result}" if report.output or report.retained else result
    media = [
        {"type": item.mime_type.split("/")[0], "mime_type": item.mime_type, "base64": b64encode(item.data).decode()}
        for item in report.media
    ]
    return ToolMessage(
        [{"type": "text", "text": text}, *media] if media else text,
        tool_call_id=call["id"],
        name=call["name"],
        status="error" if report.is_error else "success",
        artifact=terminal_result,
    )
