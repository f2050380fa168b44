"""Tells apart the hooks around a model's request that could guard a call.

Such a hook sees only `exec` in the model's reply, so a script's calls would pass it unchecked.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import lru_cache
from types import CodeType


def package_of(hook: Callable[..., object]) -> str:
    return str(getattr(hook, "__module__", "")).partition(".")[0]


def may_read_the_reply(hook: Callable[..., object]) -> bool:
    """False only for a wrapping hook whose source shows that it returns each result of its handler as it is."""
    code = getattr(hook, "__code__", None)
    return code is None or not _only_returns_its_handlers_result(code)


@lru_cache(maxsize=256)
def _only_returns_its_handlers_result(code: CodeType) -> bool:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if not parameters or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return False
    handler = "handler" if "handler" in parameters else parameters[-1]
    # A nested function that has the handler could give the reply back to the hook.
    if handler in code.co_cellvars:
        return False
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except (OSError, SyntaxError):
        return False
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    results = [value.value if isinstance(value, ast.Await) else value for value in returned]
    callees = {result.func for result in results if isinstance(result, ast.Call)}
    return all(node in callees for node in nodes if isinstance(node, ast.Name) and node.id == handler)


def order_refusal(earlier: str) -> str:
    return f"list CodeMode before {earlier}, which would otherwise not see a script's calls"


def hook_refusal(owner: str, hook: str, instead: str) -> str:
    return (
        f"the {hook} hook of {owner} sees only `exec`, so a script's calls would pass it unchecked: "
        f"move its checks to {instead}, or if it makes none use CodeMode(unaffected=[{owner!r}])"
    )
