"""A script that waits for approval, and goes on in another worker. Start `temporal server start-dev` first."""

import asyncio
import os
from uuid import uuid4

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker
from toolscript.temporal import CodeModePlugin, Tool, start_script


@activity.defn
async def price(item: str) -> int:
    """The price of an item, in cents."""
    return {"tea": 250, "cake": 300}[item]


@activity.defn
async def pay(cents: int) -> str:
    """Pays the bill."""
    return f"paid {cents} cents"


SCRIPT = """
const [tea, cake] = await Promise.all(["tea", "cake"].map(item => tools.price({item})));
await tools.pay({cents: tea + cake})
"""


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    queue = f"shop-{uuid4()}"

    def worker() -> Worker:
        plugin = CodeModePlugin([Tool(price, read_only=True), Tool(pay, needs_approval=True)])
        return Worker(client, task_queue=queue, plugins=[plugin])

    async with worker():
        script = await start_script(SCRIPT, client=client, task_queue=queue)
        while not (waiting := await script.waiting()):
            await asyncio.sleep(0.1)

    # No worker is running now, and days could pass.
    async with worker():
        for call in waiting:
            print("approving", call.tool, call.args)
            await script.decide(call.id, True)
        print((await script.report()).text)


if __name__ == "__main__":
    asyncio.run(main())
