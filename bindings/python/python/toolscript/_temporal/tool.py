"""An activity as a tool."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Unpack

from pydantic_core import from_json
from temporalio import activity
from temporalio.common import RetryPolicy
from temporalio.workflow import ActivityCancellationType, ActivityConfig

from .. import _native
from .._function import Signature
from .._tool import Tool as FunctionTool
from .._tool import Traits

TIMEOUT = timedelta(minutes=30)
# A worker that has been silent for this long is taken for dead. A cancellation reaches a call within the same time.
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
ONCE = RetryPolicy(maximum_attempts=1)
RETRIED = RetryPolicy(initial_interval=timedelta(milliseconds=100), maximum_attempts=5)
DEFAULT_OPTIONS = ActivityConfig(start_to_close_timeout=TIMEOUT, retry_policy=ONCE)


class Tool:
    """An activity that scripts can call, under the activity's name.

    Args:
        function: One that has `@activity.defn`. Its schemas come from its type hints.
        idempotent: Running it twice under one `activity.info().activity_id` does no more than once, so it is retried.
        options: For `workflow.start_activity`, such as timeouts or a task queue.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        description: str | None = None,
        idempotent: bool = False,
        options: ActivityConfig | None = None,
        **traits: Unpack[Traits],
    ) -> None:
        self.function = function
        self.name, _ = activity._Definition.get_name_and_result_type(function)
        # Temporal keeps a call's time, since no worker need have the run meanwhile.
        timeout_ms = traits.pop("timeout_ms", None)
        self.declaration = FunctionTool(function, name=self.name, description=description, **traits)
        self._signature = Signature(function)
        self.options = _options(self.name, options or {}, timeout_ms, idempotent or traits.get("read_only", False))
        if not traits.get("read_only"):
            # A write keeps its place in the order until it has stopped.
            self.options.setdefault("cancellation_type", ActivityCancellationType.WAIT_CANCELLATION_COMPLETED)

    def arguments(self, json: str) -> list[object]:
        """A script's arguments in the order of the parameters, as the plain data that the activity's worker decodes."""
        given = from_json(json)
        positional, keywords = self._signature.bind(json)
        typed = dict(zip(self._signature.names, positional, strict=False)) | keywords
        return [
            given[name] if name in given else from_json(_native.encode(typed[name], f"the default of {name}"))
            for name in self._signature.names
        ]

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


def _options(name: str, given: ActivityConfig, timeout_ms: float | None, is_repeatable: bool) -> ActivityConfig:
    if unusable := given.keys() - (ActivityConfig.__annotations__.keys() - {"activity_id"}):
        raise TypeError(f"tool {name!r}: {min(unusable)!r} cannot be among its options")
    options = DEFAULT_OPTIONS.copy()
    if is_repeatable:
        options["retry_policy"] = RETRIED
    if timeout_ms is not None:
        options["start_to_close_timeout"] = timedelta(milliseconds=timeout_ms)
    # The plugin sends the heartbeats, and another queue's worker may not have it.
    if not given.get("task_queue"):
        options["heartbeat_timeout"] = HEARTBEAT_TIMEOUT
    options.update(given)
    policy = options["retry_policy"]
    if not is_repeatable and (policy is None or policy.maximum_attempts != 1):
        raise ValueError(f"tool {name!r}: its retry_policy could repeat a write. Declare it idempotent or read_only")
    return options
