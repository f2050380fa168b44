"""Refuses an agent whose capabilities would not see nested calls."""

from collections.abc import Callable, Collection, Iterator
from itertools import takewhile
from typing import Any

from pydantic_ai import RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability, Hooks, WrapperCapability

from .._model_hooks import hook_refusal, may_read_the_reply, order_refusal, package_of

Capability = AbstractCapability[Any]

# Their hooks around a model's request guard no call.
HARMLESS_PACKAGES = ("pydantic_ai", "pydantic_ai_harness", "toolscript")
SEEING_ONLY_EXEC = (
    "prepare_model_request",
    "after_model_request",
    "wrap_model_request",
    "before_node_run",
    "after_node_run",
    "wrap_node_run",
)


def _capabilities(root: Capability | None) -> Iterator[Capability]:
    """The outermost is first."""
    found: list[Capability] = []
    if root is not None:
        root.apply(found.append)
    for capability in found:
        yield capability
        if isinstance(capability, WrapperCapability):
            yield from _capabilities(capability.wrapped)


def _users_hooks(ctx: RunContext[Any], name: str) -> Iterator[tuple[str, Callable[..., object]]]:
    """Each hook with its owner: the name of its class, or the function's name if it was given to `Hooks`."""
    for capability in _capabilities(ctx.root_capability):
        hook = getattr(type(capability), name)
        if package_of(hook) not in HARMLESS_PACKAGES:
            yield type(capability).__name__, hook
        if isinstance(capability, Hooks):
            yield from ((getattr(entry.func, "__name__", "Hooks"), entry.func) for entry in capability._get(name))


def may_filter_the_request(ctx: RunContext[Any]) -> bool:
    return any(any(_users_hooks(ctx, name)) for name in ("wrap_model_request", "before_model_request"))


def check(ctx: RunContext[Any], own: type[Capability], unaffected: Collection[str]) -> None:
    for outer in takewhile(lambda each: not isinstance(each, own), _capabilities(ctx.root_capability)):
        if package_of(type(outer).get_wrapper_toolset) != "pydantic_ai":
            raise UserError(order_refusal(type(outer).__name__))
    for name in SEEING_ONLY_EXEC:
        for owner, hook in _users_hooks(ctx, name):
            if owner in unaffected:
                continue
            if name == "wrap_model_request" and not may_read_the_reply(hook):
                continue
            raise UserError(hook_refusal(owner, name, "prepare_tools or before_tool_execute"))
