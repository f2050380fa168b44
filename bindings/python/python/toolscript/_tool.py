"""A tool: its definition, its traits and its function."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

from . import _native
from ._call import Call
from ._function import Signature
from ._threads import as_async

Schema: TypeAlias = Mapping[str, Any]


class Traits(TypedDict, total=False):
    """How a tool is offered, ordered and reported. Some names bring defaults, such as `update_goal`."""

    deferred: bool
    """Left out of the `exec` description, and found with `tool_search`."""
    exposure: Literal["eager", "deferred", "direct", "hidden"]
    """A direct tool is offered at top level, and is never callable from a script."""
    barrier: bool
    """Starts when all earlier calls have ended, and later calls wait for it."""
    terminal: bool
    """A barrier whose every success terminates the turn."""
    exclusive: bool
    """Ordered like a barrier, but only among the calls of its `group`."""
    group: str
    read_only: bool
    """Running it again harms nothing. A retry repeats no other call that succeeded."""
    retained: bool
    """Its output reaches the model even if the script prints nothing."""
    needs_approval: bool
    """Denied in a session that has no approval hook."""
    unvalidated: bool
    timeout_ms: float
    hints: str
    """More words that `tool_search` should find it by."""


def encode_spec(name: str, description: str, schema: Schema, output_schema: Schema | None, traits: Traits) -> str:
    """A tool as the native half takes it."""
    if unknown := traits.keys() - Traits.__annotations__.keys():
        raise TypeError(f"tool {name!r}: {min(unknown)!r} is not one of {', '.join(Traits.__annotations__)}")
    parts = {"name": name, "description": description, "input_schema": schema, "output_schema": output_schema}
    return _native.encode({**parts, **traits}, f"tool {name!r}")


class Tool:
    """A function that scripts can call. Its schemas come from its type hints, and its description from its docstring.

    A function that is not async runs on a thread.
    """

    name: str
    _spec: str
    _invoke: Callable[[Call], Awaitable[object]]

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        **traits: Unpack[Traits],
    ) -> None:
        self.name = name or getattr(getattr(function, "func", function), "__name__", "")
        if self.name in ("", "<lambda>"):
            raise TypeError(f"{function!r} has no name: give it one with Tool(function, name=...)")
        try:
            signature = Signature(function)
        except Exception as error:
            raise TypeError(f"tool {self.name!r}: its schema cannot be made: {error}") from error
        description = signature.description if description is None else description
        self._spec = encode_spec(self.name, description, signature.input_schema, signature.output_schema, traits)
        run = as_async(function)

        def invoke(call: Call) -> Awaitable[object]:
            positional, keywords = signature.bind(call._native.args)
            return run(*positional, **keywords)

        self._invoke = invoke

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        schema: Schema,
        handler: Callable[[Any], Any],
        *,
        output_schema: Schema | None = None,
        **traits: Unpack[Traits],
    ) -> Self:
        """A tool whose arguments are described by a JSON Schema. `handler` gets them as one value."""
        tool = cls.__new__(cls)
        run = as_async(handler)
        tool.name = name
        tool._spec = encode_spec(name, description, schema, output_schema, traits)
        tool._invoke = lambda call: run(call.args)
        return tool

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


ToolLike: TypeAlias = Tool | Callable[..., Any]


def by_name(given: Iterable[ToolLike]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in given:
        tool = each if isinstance(each, Tool) else Tool(each)
        if tool.name in tools:
            raise ValueError(f"tool {tool.name!r} cannot be registered: another tool has that name")
        tools[tool.name] = tool
    return tools


def specs(tools: Mapping[str, Tool]) -> list[str]:
    return [tool._spec for tool in tools.values()]
