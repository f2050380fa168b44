"""Workers in this process, on the server that `tests/e2e/temporal.sh` starts."""

import asyncio
import os
from contextlib import asynccontextmanager
from uuid import uuid4

from temporalio.client import Client
from temporalio.worker import Worker
from toolscript.temporal import CodeModePlugin, run_script, start_script


def connect(**options):
    return Client.connect(os.environ["TEMPORAL_ADDRESS"], **options)


class Queue:
    """A task queue of its own."""

    def __init__(self, client):
        self.client, self.name = client, uuid4().hex

    def worker(self, *tools, limits=None, **options):
        return Worker(self.client, task_queue=self.name, plugins=[CodeModePlugin(tools, limits=limits)], **options)

    def run(self, source, **options):
        return run_script(source, client=self.client, task_queue=self.name, **options)

    def start(self, source, **options):
        return start_script(source, client=self.client, task_queue=self.name, **options)

    def start_workflow(self, workflow, *args):
        return self.client.start_workflow(workflow.run, args=args, id=uuid4().hex, task_queue=self.name)

    async def run_workflow(self, workflow, *args):
        return await (await self.start_workflow(workflow, *args)).result()


@asynccontextmanager
async def serving(*tools, **options):
    queue = Queue(await connect())
    async with queue.worker(*tools, **options):
        yield queue


async def eventually(probe):
    while True:
        value = probe()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        await asyncio.sleep(0.05)


async def events(handle, kind):
    """The attributes of the history's events of one kind."""
    field = f"{kind}_event_attributes"
    return [getattr(event, field) for event in (await handle.fetch_history()).events if event.HasField(field)]
