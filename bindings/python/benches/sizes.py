"""What a result costs as it grows."""

import asyncio
from dataclasses import dataclass

from pydantic import BaseModel
from timing import medians, row, shown
from toolscript import Runtime, Tool

ROW_BYTES = 100


@dataclass
class Record:
    id: int
    name: str
    note: str | None


class Model(BaseModel):
    id: int
    name: str
    note: str | None


async def measure(value: str | list[object]) -> float:
    async def get() -> object:
        return value

    session = Runtime([Tool(get)]).session()

    async def run() -> str:
        return (await session.exec("(await tools.get()).length")).text

    return (await medians({"get": run}, len(value)))["get"]


async def main() -> None:
    row("Size", "Text", "Dicts", "Dataclasses", "Models")
    for size in (1_000, 10_000, 100_000, 1_000_000, 10_000_000):
        records = [Record(id, "n" * 64, None) for id in range(size // ROW_BYTES)]
        lists: list[list[object]] = [
            [vars(each) for each in records],
            [*records],
            [Model(**vars(each)) for each in records],
        ]
        row(f"{size // 1000:,} kB", shown(await measure("x" * size)), *[shown(await measure(rows)) for rows in lists])


if __name__ == "__main__":
    asyncio.run(main())
