"""Sets up a worker, or a replayer."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.plugin import SimplePlugin
from temporalio.worker import (
    ActivityInboundInterceptor,
    Interceptor,
    Worker,
    WorkerConfig,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from .._runtime import Embedder, Limits
from .._tool import by_name
from .activity_calls import CallInterceptor
from .client import ScriptWorkflow
from .conversation import WritesRunOnce
from .tool import Tool
from .worker_state import WorkerState
from .workflow_state import WorkflowState


class _Interceptor(Interceptor):
    def __init__(self, state: WorkerState) -> None:
        self._state = state

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return CallInterceptor(next, self._state.tools, self._state.limits["value_bytes"])

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        state = self._state

        class WithState(WorkflowInboundInterceptor):
            def init(self, outbound: WorkflowOutboundInterceptor) -> None:
                super().init(WritesRunOnce(outbound))
                WorkflowState(state)

        return WithState


def _with_passthrough_modules(runner: WorkflowRunner | None) -> WorkflowRunner:
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules("toolscript", "pydantic_core"))


class CodeModePlugin(SimplePlugin):
    """Lets a worker run scripts: `Worker(client, task_queue=..., plugins=[CodeModePlugin([...])])`.

    Args:
        tools: Activities, or `Tool`s. Those of the worker's task queue are registered with it.
        limits: Those that differ from the defaults, which fit Temporal's.
        embedder: As for `Runtime`.
        instructions: A paragraph for the `exec` description.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        *,
        limits: Limits | None = None,
        embedder: Embedder | None = None,
        instructions: str = "",
    ) -> None:
        listed = [each if isinstance(each, Tool) else Tool(each) for each in tools]
        names = by_name(tool.declaration for tool in listed)
        self._state = WorkerState(dict(zip(names, listed, strict=True)), limits or {}, embedder, instructions)
        super().__init__(
            "toolscript",
            interceptors=[_Interceptor(self._state)],
            activities=[self._state.advance],
            workflows=[ScriptWorkflow],
            workflow_runner=_with_passthrough_modules,
        )

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        try:
            await super().run_worker(worker, next)
        finally:
            self._state.evict_all()

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        # A mistake in the tools or the limits shows now, and not in a workflow.
        _ = self._state.runtime
        config = super().configure_worker(config)
        registered = {activity._Definition.must_from_callable(each).name for each in config["activities"]}
        own = [
            tool.function
            for tool in self._state.tools.values()
            if tool.name not in registered and tool.options.get("task_queue") in (None, config["task_queue"])
        ]
        config["activities"] = [*config["activities"], *own]
        return config
