"""A Pydantic AI agent with our capability, under that framework's Temporal support."""

import asyncio

import pytest
from agent_workflow import Chat, Misplaced, Unlucky, log
from harness import Queue, connect, events, eventually
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin
from temporalio.client import WorkflowFailureError
from temporalio.worker import Replayer, Worker
from toolscript.temporal import CodeModePlugin


async def agents_queue():
    log.clear()
    return Queue(await connect(plugins=[PydanticAIPlugin()]))


async def test_nested_calls_are_activities_and_a_pause_goes_on_in_another_worker():
    queue = await agents_queue()
    async with queue.worker(workflows=[Chat]):
        handle = await queue.start_workflow(Chat)
        assert await eventually(lambda: handle.query(Chat.asked)) == ["pay {'cents': 1100}"]
    async with queue.worker(workflows=[Chat]):
        await handle.signal(Chat.approve)
        assert await handle.result() == "paid after 7"
    assert log == ["price", "price", "pay 1100", "finish"]
    names = [event.activity_type.name for event in await events(handle, "activity_task_scheduled")]
    assert sum("call_tool" in name for name in names) == 4
    replayer = Replayer(workflows=[Chat], plugins=[PydanticAIPlugin(), CodeModePlugin()])
    await replayer.replay_workflow(await handle.fetch_history())


async def test_a_worker_that_stops_in_mid_script_repeats_no_call():
    queue = await agents_queue()
    async with queue.worker(workflows=[Chat]):
        handle = await queue.start_workflow(Chat)
        await handle.signal(Chat.approve)
        await eventually(lambda: events(handle, "timer_started"))
    async with queue.worker(workflows=[Chat]):
        assert await handle.result() == "paid after 7"
    assert log == ["price", "price", "pay 1100", "finish"]


async def test_a_write_runs_once_and_an_oversized_result_is_the_scripts_error():
    queue = await agents_queue()
    async with queue.worker(workflows=[Unlucky]):
        assert await queue.run_workflow(Unlucky) == '["ConnectionError: lost","too_large"]'
    assert log == ["flaky", "dump"]


@pytest.mark.filterwarnings("ignore:Module toolscript")
@pytest.mark.parametrize(
    ("workflow", "plugins", "named"), [(Chat, [], "CodeModePlugin among"), (Misplaced, [CodeModePlugin()], "`limits`")]
)
async def test_a_mistake_in_the_set_up_fails_the_workflow(workflow, plugins, named):
    queue = await agents_queue()
    async with Worker(queue.client, task_queue=queue.name, workflows=[workflow], plugins=plugins):
        with pytest.raises(WorkflowFailureError) as failure:
            await asyncio.wait_for(queue.run_workflow(workflow), 20)
    assert named in str(failure.value.cause)
