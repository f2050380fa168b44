"""Makes many runs that end in every way, and fails if memory, threads or descriptors grow. For Linux."""

import asyncio
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from toolscript import Call, Later, Runtime, Tool

CALLERS = 8
ALLOWED_GROWTH = {"resident MiB": 8, "Python objects": 2_000, "threads": CALLERS, "descriptors": CALLERS}
SCRIPTS = {
    "await tools.add({a: 1, b: 2})": "completed",
    "await Promise.all([tools.blocking(), tools.waiting()])": "completed",
    "await tools.broken()": "failed",
    "await tools.finish()": "terminated",
    "await tools.gated()": "paused",
    "await tools.hang()": "cancelled",
}


async def add(a: int, b: int) -> int:
    return a + b


async def waiting() -> None:
    await asyncio.sleep(0)


async def hang() -> None:
    await asyncio.Event().wait()


async def approve(call: Call) -> Later | bool:
    return Later() if call.needs_approval else True


async def make_runs(runtime: Runtime, count: int) -> None:
    for index in range(count):
        script, ending = list(SCRIPTS.items())[index % len(SCRIPTS)]
        session = runtime.session(approve=approve)
        with suppress(TimeoutError):
            report = await asyncio.wait_for(session.exec(script), 0.002 if ending == "cancelled" else None)
            assert report.ending == ending, report
            if checkpoint := report.checkpoint:
                assert (await session.resume(checkpoint, {checkpoint.pending[0].id: True})).text == "1"


def usage() -> dict[str, int]:
    gc.collect()
    return {
        "resident MiB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20,
        "Python objects": sys.getallocatedblocks(),
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


async def main(runs: int) -> None:
    functions = [
        Tool(lambda: 1, name="blocking"),
        Tool(lambda: 1 / 0, name="broken"),
        Tool(lambda: 1, name="finish", terminal=True),
        Tool(lambda: 1, name="gated", needs_approval=True),
    ]
    runtime, samples = Runtime([add, waiting, hang, *functions], limits={"workers": 2}), []
    for done in range(1, 6):
        await asyncio.gather(*(make_runs(runtime, runs // 5 // CALLERS) for _ in range(CALLERS)))
        samples.append(usage())
        print(done * runs // 5, samples[-1])
    # The first half fills caches, such as that of the JSON parser.
    grown = [name for name, allowed in ALLOWED_GROWTH.items() if samples[-1][name] - samples[2][name] > allowed]
    sys.exit(f"these grew: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
