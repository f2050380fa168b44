"""Offers `exec` in place of the tools.

That happens only when the tools are bound to the model. Until then later middleware sees the real ones, so a tool that
it withholds from the model is withheld from scripts too.
"""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any, cast

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command

from .._adapter import Conversation, ToolDeclaration
from .._function import output_schema
from .._tool import Traits


class DeclarationCache:
    """Each tool's declaration, made once, since LangChain takes milliseconds over it."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[BaseTool, ToolDeclaration]] = {}

    def of(self, tools: Iterable[BaseTool]) -> list[ToolDeclaration]:
        return [self._of(tool) for tool in tools]

    def _of(self, tool: BaseTool) -> ToolDeclaration:
        if tool.name in self._known:
            known, declaration = self._known[tool.name]
            if known is tool:
                return declaration
        declaration = _declare(tool)
        self._known[tool.name] = tool, declaration
        return declaration


def _declare(tool: BaseTool) -> ToolDeclaration:
    traits: Traits = {}
    if tool.return_direct:
        traits["terminal"] = True
    if (tool.metadata or {}).get("readOnlyHint") is True:
        traits["read_only"] = True
    returns = _return_type(tool)
    gives_command = "Command" in repr(returns)
    if gives_command:
        # Two that change one part of the state in the same step would fail the graph.
        traits["barrier"] = True
    function = convert_to_openai_tool(tool)["function"]
    result = None if gives_command else output_schema(returns)
    return ToolDeclaration(tool.name, function.get("description", ""), function["parameters"], result or None, traits)


def _return_type(tool: BaseTool) -> Any:
    if not isinstance(tool, StructuredTool) or tool.response_format != "content":
        return Any
    function = tool.coroutine or tool.func
    if function is None:
        return Any
    try:
        return inspect.signature(function, eval_str=True).return_annotation
    except NameError:
        return Any


class ExecBinder:
    """For one model request, binds `exec` to the model in place of the tools that scripts can call."""

    def __init__(self, conversation: Conversation, declarations: DeclarationCache, request: ModelRequest[Any]) -> None:
        self._conversation = conversation
        self._declarations = declarations
        # Not those that are added on the way, such as the tool for a structured response.
        self._movable = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        self._offered: list[str] = []

    def apply(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        members = {field.name: getattr(request, field.name) for field in fields(request)}
        model = members["model"]
        members["model"] = _ModelProxy(model._real if type(model) is _ModelProxy else model, self)
        return _ProxiedRequest(**members)

    def swap(self, tools: Sequence[Any], required: object) -> list[Any]:
        movable = [tool for tool in tools if isinstance(tool, BaseTool) and tool.name in self._movable]
        self._offered = [tool.name for tool in movable]
        self._conversation.offer(self._declarations.of(movable))
        own = [
            {"name": own["name"], "description": own["description"], "parameters": own["inputSchema"]}
            for own in self._conversation.definitions
        ]
        not_at_top_level = [name for name in self._conversation.not_at_top_level if name != required]
        left = [tool for tool in tools if not (isinstance(tool, BaseTool) and tool.name in not_at_top_level)]
        return [*({"type": "function", "function": function} for function in own), *left]

    def recorded_with(self, response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
        return ExtendedModelResponse(response, Command(update={"toolscript_tools": self._offered}))


class _ModelProxy:
    """Stands for a chat model in all but `bind_tools`."""

    def __init__(self, real: BaseChatModel, binder: ExecBinder) -> None:
        self._real = real
        self._binder = binder

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self._real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __or__(self, other: Any) -> Any:
        return self._real | other

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        return self._real.bind_tools(self._binder.swap(tools, options.get("tool_choice")), **options)


class _ProxiedRequest(ModelRequest[Any]):
    def override(self, **overrides: Any) -> ModelRequest[Any]:
        """A model that later middleware chooses, such as a fallback, is offered `exec` too."""
        return cast(_ModelProxy, self.model)._binder.apply(super().override(**overrides))
