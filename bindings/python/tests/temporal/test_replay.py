"""A stored history, which every later release has to replay.

To store one of a new form beside it, run this file with a server: it writes to the path that it is given.
"""

import asyncio
import re
import sys
from pathlib import Path

import pytest
from harness import eventually, serving
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from test_scripts import Shop, named
from toolscript.temporal import CodeModePlugin, Tool

SOURCE = """
    const [cents] = await Promise.all([tools.price(), tools.price()]);
    await new Promise(done => setTimeout(done, 10));
    store('paid', await tools.pay({cents}));
    await tools.broken().catch(() => text('caught'));
    await tools.finish()
"""


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("history-*.json")), ids=lambda path: path.name)
async def test_temporals_replayer_accepts_a_stored_history(path):
    history = WorkflowHistory.from_json("stored", path.read_text())
    await Replayer(workflows=[], plugins=[CodeModePlugin()]).replay_workflow(history)


async def record(path):
    tools = [*Shop().tools, named("broken", lambda: 1 / 0), Tool(named("finish", lambda: None), terminal=True)]
    async with serving(*tools, identity="worker", build_id="1") as queue:
        script = await queue.start(SOURCE, id="stored")
        [call] = await eventually(script.waiting)
        await script.decide(call.id, True)
        assert (await script.report()).terminates_turn
        json = (await script.workflow.fetch_history()).to_json()
    # These name the machine and its paths.
    Path(path).write_text(re.sub(r'"(identity|stackTrace)": ".*"', r'"\1": ""', json) + "\n")


if __name__ == "__main__":
    asyncio.run(record(sys.argv[1]))
