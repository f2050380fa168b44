"""A worker in a process of its own. Its tools write to one file what they do. Usage: QUEUE FOLDER"""

import asyncio
import os
import sys
from datetime import timedelta
from pathlib import Path

from harness import connect
from temporalio import activity
from temporalio.worker import Worker
from toolscript.temporal import CodeModePlugin, Tool

queue, folder = sys.argv[1], Path(sys.argv[2])


def note(what):
    info = activity.info()
    with (folder / "log").open("a") as log:
        log.write(f"{what} {info.activity_type} {info.activity_id} {os.getpid()}\n")


def tool(name, **traits):
    @activity.defn(name=name)
    async def call(n: int) -> int:
        """It waits while the test has a file of its name."""
        note("began")
        while (folder / name).exists():
            await asyncio.sleep(0.05)
        note("ended")
        return n + 1

    return Tool(call, options={"heartbeat_timeout": timedelta(seconds=5)}, **traits)


async def main():
    tools = [
        tool("read", read_only=True),
        tool("save", idempotent=True),
        tool("send"),
        tool("think"),
        tool("pay", needs_approval=True),
        tool("finish", terminal=True),
        tool("after"),
    ]
    sticky = timedelta(seconds=1)
    plugins = [CodeModePlugin(tools)]
    client = await connect()
    await Worker(client, task_queue=queue, plugins=plugins, sticky_queue_schedule_to_start_timeout=sticky).run()


asyncio.run(main())
