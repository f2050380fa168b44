"""Refuses an agent whose middleware would not see nested calls."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    TodoListMiddleware,
)

from .._adapter import OWN_TOOLS
from .._model_hooks import hook_refusal, may_read_the_reply, order_refusal, package_of

Middleware = AgentMiddleware[Any, Any, Any]

# Their `after_model` hooks guard no call.
HARMLESS = (ModelCallLimitMiddleware, PIIMiddleware, TodoListMiddleware)
HARMLESS_PACKAGES = ("langchain", "langchain_anthropic", "deepagents")


def check_the_agent_being_created(own: Middleware, unaffected: Collection[str]) -> bool:
    """LangChain tells no middleware about the others, so this finds them in the running `create_agent`, if any."""
    frame = inspect.currentframe()
    while frame is not None:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("langchain.agents.factory", "create_agent"):
            _check(own, list(frame.f_locals["middleware"]), unaffected)
            return True
        frame = frame.f_back
    return False


def _has_hook(middleware: Middleware, hook: str, base: type[Middleware] = AgentMiddleware) -> bool:
    return any(getattr(type(middleware), name) is not getattr(base, name) for name in (hook, f"a{hook}"))


def _check(own: Middleware, middleware: list[Middleware], unaffected: Collection[str]) -> None:
    if own not in middleware:
        raise ValueError("CodeMode must be in create_agent's own `middleware` list")
    for earlier in middleware[: middleware.index(own)]:
        if _has_hook(earlier, "wrap_tool_call") or _has_hook(earlier, "before_model"):
            raise ValueError(order_refusal(earlier.name))
    for other in middleware:
        if isinstance(other, HumanInTheLoopMiddleware) and other.interrupt_mode != "per_call":
            raise ValueError(
                f'give {other.name} interrupt_mode="per_call": otherwise it sees only `exec`, '
                "and a script's calls would run without approval"
            )
        if isinstance(other, HumanInTheLoopMiddleware) and other.interrupt_on.keys() & OWN_TOOLS:
            raise ValueError(f"{other.name} sees a script's calls, and not `exec`: name the tools that need approval")
        if other.name in unaffected:
            continue
        if _has_hook(other, "after_model", _harmless_base(other)):
            raise ValueError(hook_refusal(other.name, "after_model", "wrap_tool_call"))
        wrappers = [getattr(type(other), name) for name in ("wrap_model_call", "awrap_model_call")]
        if other is not own and any(map(_may_guard, wrappers)):
            raise ValueError(hook_refusal(other.name, "wrap_model_call", "wrap_tool_call"))


def _harmless_base(middleware: Middleware) -> type[Middleware]:
    """The class whose `after_model` the middleware may inherit without being refused."""
    for base in (*HARMLESS, HumanInTheLoopMiddleware):
        if isinstance(middleware, base):
            return base
    return AgentMiddleware


def _may_guard(wrapper: Callable[..., object]) -> bool:
    """LangChain's own `wrap_model_call` hooks guard no call. Its decorator of that name holds the user's."""
    if package_of(wrapper) == "langchain" and wrapper.__code__.co_qualname.startswith("wrap_model_call."):
        wrapper = inspect.getclosurevars(wrapper).nonlocals["func"]
    return package_of(wrapper) not in HARMLESS_PACKAGES and may_read_the_reply(wrapper)
