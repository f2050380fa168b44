"""Times several ways to do one job, side by side."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping

Job = Callable[[], Awaitable[object]]

ROUNDS = 5
ROUND_SECONDS = 0.3


async def medians(jobs: Mapping[str, Job], expected: object, pause: float = 0) -> dict[str, float]:
    """Each job's median time in seconds. They take turns, and every answer is checked."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():
        await job()
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            until = time.perf_counter() + max(ROUND_SECONDS, 4 * pause)
            while time.perf_counter() < until:
                await asyncio.sleep(pause)
                began = time.perf_counter()
                answer = await job()
                times[name].append(time.perf_counter() - began)
                if str(answer) != str(expected):
                    raise AssertionError(f"{name} gave {answer!r}, and not {expected!r}")
    return {name: statistics.median(each) for name, each in times.items()}


def shown(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
