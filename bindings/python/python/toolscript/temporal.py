"""Durable scripts on Temporal: `Worker(client, task_queue=..., plugins=[CodeModePlugin(tools)])`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from uuid import uuid4

from pydantic_core import from_json
from temporalio import workflow
from temporalio.client import Client

from . import _native
from ._report import Report
from ._temporal.client import WORKFLOW, ScriptHandle
from ._temporal.plugin import CodeModePlugin
from ._temporal.session import Session
from ._temporal.tool import Tool

__all__ = ["CodeModePlugin", "ScriptHandle", "Session", "Tool", "run_script", "start_script"]

# A worker that takes over replays a history within one task. Several long ones at once take over Temporal's 10 s.
TASK_TIMEOUT = timedelta(seconds=60)


async def run_script(
    source: str, *, inputs: Mapping[str, object] | None = None, client: Client | None = None, **options: Any
) -> Report:
    """Runs a script, and gives its report.

    In a workflow it runs there, with the store of that workflow's earlier scripts. Anywhere else it takes the `client`
    and the options of `start_script`.
    """
    if client is not None:
        return await (await start_script(source, inputs=inputs, client=client, **options)).report()
    if options or not workflow.in_workflow():
        raise TypeError("run_script takes `client` and `task_queue` outside a workflow, and neither in one")
    return await Session.of_workflow().exec(source, inputs=inputs)


async def start_script(
    source: str,
    *,
    inputs: Mapping[str, object] | None = None,
    client: Client,
    task_queue: str,
    id: str | None = None,
    **options: Any,
) -> ScriptHandle:
    """Starts a script as a workflow of its own. `id` and the other options are those of `Client.start_workflow`."""
    args = from_json(_native.encode({"source": source, "inputs": inputs}, "args"))
    id = id or f"toolscript-{uuid4()}"
    options.setdefault("task_timeout", TASK_TIMEOUT)
    return ScriptHandle(await client.start_workflow(WORKFLOW, args, id=id, task_queue=task_queue, **options))
