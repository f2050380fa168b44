"""toolscript beside pydantic-monty: a fresh sandbox for each run, and an async tool."""

import asyncio
import multiprocessing
import os
from dataclasses import dataclass

from pydantic_monty import AsyncMonty
from timing import medians, row, shown
from toolscript import Runtime


@dataclass
class Workload:
    name: str
    javascript: str
    python: str
    expected: int
    pause: float = 0


ONE_CALL = ("await tools.add({a: 40, b: 2})", "await add(a=40, b=2)", 42)
WORKLOADS = [
    Workload("One call", *ONE_CALL),
    Workload("One call, after 200 ms of idleness", *ONE_CALL, pause=0.2),
    Workload(
        "1,000 calls in turn",
        "let n = 0; for (let i = 0; i < 1000; i++) n = await tools.add({a: n, b: 1}); n",
        "n = 0\nfor i in range(1000):\n    n = await add(a=n, b=1)\nn",
        1000,
    ),
    Workload(
        "100 calls at once",
        "(await Promise.all(Array.from({length: 100}, (_, i) => tools.add({a: i, b: 1})))).length",
        "import asyncio\nlen(await asyncio.gather(*[add(a=i, b=1) for i in range(100)]))",
        100,
    ),
]


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def measure(workload: Workload) -> dict[str, float]:
    session = Runtime([add]).session()
    async with AsyncMonty() as pool:

        async def ours() -> object:
            return (await session.exec(workload.javascript)).text

        async def theirs() -> object:
            async with pool.checkout(limits={"max_suspensions": 100_000}) as sandbox:
                return await sandbox.feed_run(workload.python, external_lookup={"add": add})

        return await medians({"toolscript": ours, "monty": theirs}, workload.expected, workload.pause)


def measure_in_this_process(workload: Workload, is_pinned: bool) -> dict[str, float]:
    if is_pinned:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return asyncio.run(measure(workload))


def main() -> None:
    row("Workload", "toolscript", "Monty", "Ratio", "Unpinned", "Pinned")
    for workload in WORKLOADS:
        results = []
        for is_pinned in (False, True):
            with multiprocessing.get_context("spawn").Pool(1) as process:
                results.append(process.apply(measure_in_this_process, (workload, is_pinned)))
        ours, theirs = (min(result[name] for result in results) for name in ("toolscript", "monty"))
        each = (" / ".join(map(shown, result.values())) for result in results)
        row(workload.name, shown(ours), shown(theirs), f"{theirs / ours:.1f}×", *each)


if __name__ == "__main__":
    main()
