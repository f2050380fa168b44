"""Lets a hook before the model's request withhold a tool from scripts.

Such hooks are shown the nested tools in place of `exec`. What they have taken away is noted in the metadata of the
response, where a script finds it after a pause too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition
from pydantic_ai.models import ModelRequestContext

from .._adapter import OWN_TOOLS
from .offer import Offer
from .pauses import last_response

KEY = "toolscript_withheld"


def _with_tools(request: ModelRequestContext, tools: list[ToolDefinition]) -> ModelRequestContext:
    return replace(request, model_request_parameters=replace(request.model_request_parameters, function_tools=tools))


def with_nested_tools(request: ModelRequestContext, offer: Offer[Any]) -> ModelRequestContext:
    direct = {tool.name: tool for tool in request.model_request_parameters.function_tools if tool.name not in OWN_TOOLS}
    nested = {name: tool.tool_def for name, tool in offer.nested.items()}
    offer.hooks_saw_nested_tools = True
    return _with_tools(request, list((nested | direct).values()))


def with_exec(request: ModelRequestContext, offer: Offer[Any]) -> ModelRequestContext:
    tools = request.model_request_parameters.function_tools
    offer.withheld = sorted(offer.nested.keys() - {tool.name for tool in tools})
    is_emptied = offer.withheld and len(offer.withheld) == len(offer.nested)
    own = [] if is_emptied else offer.without(offer.withheld).own_definitions()
    return _with_tools(request, [*(tool for tool in tools if offer.is_direct(tool.name)), *own])


def note_withheld(response: ModelResponse, offer: Offer[Any]) -> None:
    if offer.withheld:
        response.metadata = {**(response.metadata or {}), KEY: offer.withheld}


def withheld(messages: Sequence[ModelMessage]) -> list[str]:
    response = last_response(messages)
    return list((response.metadata or {}).get(KEY, ())) if response else []
