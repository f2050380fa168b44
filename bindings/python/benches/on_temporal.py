"""A script's calls beside a workflow that makes the same activities itself, on the server at TEMPORAL_ADDRESS."""

import asyncio
import os
import statistics
import sys
import time
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from timing import row, shown
from toolscript.temporal import CodeModePlugin, run_script

# The default of the `concurrency` limit.
AT_ONCE = 32
IN_TURN = "let sum = 0; for (let i = 0; i < inputs.calls; i++) sum += await tools.add({a: i, b: 1}); sum"
TOGETHER = (
    "(await Promise.all(Array.from({length: inputs.calls}, (_, i) => tools.add({a: i, b: 1})))).reduce((a, b) => a + b)"
)


@activity.defn
async def add(a: int, b: int) -> int:
    return a + b


@workflow.defn
class Plain:
    @workflow.run
    async def run(self, calls: int, is_in_turn: bool) -> int:
        slots = asyncio.Semaphore(1 if is_in_turn else AT_ONCE)

        async def call(i: int) -> int:
            async with slots:
                return await workflow.execute_activity(add, args=[i, 1], start_to_close_timeout=timedelta(minutes=1))

        if is_in_turn:
            return sum([await call(i) for i in range(calls)])
        return sum(await asyncio.gather(*map(call, range(calls))))


@workflow.defn
class Scripted:
    @workflow.run
    async def run(self, calls: int, is_in_turn: bool) -> int:
        return int((await run_script(IN_TURN if is_in_turn else TOGETHER, inputs={"calls": calls})).text)


async def measure(client: Client, queue: str, name: str, calls: int, is_in_turn: bool) -> tuple[float, float, float]:
    """The seconds, the events and the bytes of history, for each call."""
    began = time.perf_counter()
    handle = await client.start_workflow(name, args=[calls, is_in_turn], id=uuid4().hex, task_queue=queue)
    answer = await handle.result()
    seconds = time.perf_counter() - began
    if answer != calls * (calls + 1) // 2:
        raise AssertionError(f"{name} gave {answer}")
    history = (await handle.describe()).raw_description.workflow_execution_info
    return seconds / calls, history.history_length / calls, history.history_size_bytes / calls


async def main(sizes: list[int]) -> None:
    client, queue = await Client.connect(os.environ["TEMPORAL_ADDRESS"]), uuid4().hex
    plugins, runner = [CodeModePlugin([add])], UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=queue, workflows=[Plain, Scripted], plugins=plugins, workflow_runner=runner):
        await measure(client, queue, "Scripted", 2, True)
        row("Calls", "Script, each call", "Plain activities", "Ratio", "Events, each call", "Bytes, each call")
        row(*["---"] * 6)
        for is_in_turn in (True, False):
            for calls in sizes:
                rounds = [
                    [await measure(client, queue, name, calls, is_in_turn) for name in ("Scripted", "Plain")]
                    for _ in range(5 if calls < 1000 else 3)
                ]
                ours, plain = (
                    [statistics.median(each[side][n] for each in rounds) for n in range(3)] for side in (0, 1)
                )
                row(
                    f"{calls:,} {'in turn' if is_in_turn else 'together'}",
                    shown(ours[0]),
                    shown(plain[0]),
                    f"{ours[0] / plain[0]:.2f}",
                    f"{ours[1]:.1f} against {plain[1]:.1f}",
                    f"{ours[2]:,.0f} against {plain[2]:,.0f}",
                )


if __name__ == "__main__":
    asyncio.run(main([int(size) for size in sys.argv[1:]] or [10, 100, 1000]))
