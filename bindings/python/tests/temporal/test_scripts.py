"""Scripts on a real server, with their workers in this process."""

import asyncio
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest
from harness import Queue, connect, events, eventually, serving
from temporalio import activity
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker
from test_rules import PNG
from toolscript import Deny, Media, Output, Replace, ToolError
from toolscript.temporal import CodeModePlugin, ScriptHandle, Tool, run_script
from workflows import Apart, Continued, Guarded, Impatient, InTurn, Notifying, Together

PAY = "const cents = await tools.price(); await tools.pay({cents}).catch(e => `${e.kind}: ${e.message}`)"
QUICK_HEARTBEAT = {"heartbeat_timeout": timedelta(seconds=2)}


class Shop:
    def __init__(self):
        self.log = []
        self.tools = [Tool(self.price, read_only=True), Tool(self.pay, needs_approval=True)]

    @activity.defn
    async def price(self) -> int:
        self.log.append("price")
        return 550

    @activity.defn
    async def pay(self, cents: int) -> str:
        """Pays the bill."""
        self.log.append(f"pay {cents}")
        return "paid"

    @activity.defn
    async def hang(self) -> None:
        self.log.append("hanging")
        try:
            await asyncio.Event().wait()
        finally:
            self.log.append("stopped")

    @activity.defn
    async def blob(self, size: int, letter: str = "x") -> str:
        self.log.append("blob")
        return letter * size

    @activity.defn
    async def measure(self, text: str) -> int:
        self.log.append("measure")
        return len(text)


def named(name, function):
    async def call():
        return function()

    return activity.defn(name=name)(call)


@dataclass
class Order:
    id: int
    items: list[str]


async def test_each_call_is_an_activity_with_its_tools_name_and_its_own_id():
    seen = []

    @activity.defn(name="place-order")
    def place(order: Order, note: str = "none", urgent: bool = False) -> Order:
        seen.append((order, note, urgent, activity.info().activity_id))
        return order

    async with serving(place, activity_executor=ThreadPoolExecutor()) as queue:
        source = "await tools['place-order']({order: {id: inputs.id, items: ['é']}, urgent: true})"
        script = await queue.start(source, inputs={"id": 2**63 - 1})
        report = await script.report()
        [scheduled] = await events(script.workflow, "activity_task_scheduled")
    [call] = report.calls
    assert report.text == '{"id":9223372036854775807,"items":["é"]}'
    assert (scheduled.activity_type.name, scheduled.activity_id) == ("place-order", call.id)
    assert seen == [(Order(2**63 - 1, ["é"]), "none", True, call.id)]


async def test_calls_run_together_and_a_goal_proposal_is_a_barrier():
    log, together = [], asyncio.Barrier(2)

    @activity.defn
    async def read() -> None:
        await together.wait()
        await asyncio.sleep(0.2)
        log.append("read")

    async with serving(read, named("update_goal", lambda: log.append("goal"))) as queue:
        await queue.run("await Promise.all([tools.read(), tools.read(), tools.update_goal()])")
    assert log == ["read", "read", "goal"]


async def test_a_deferred_tool_is_found_by_search():
    async with serving(Tool(Shop().pay, deferred=True)) as queue:
        assert "Pays the bill" in (await queue.run("await tools.tool_search({query: 'bill'})")).text


@pytest.mark.parametrize(
    "finish",
    [Tool(named("finish", lambda: 1), terminal=True), named("finish", lambda: Output(terminate_turn=True))],
)
async def test_a_terminal_proposal_ends_its_run_and_those_that_wait_their_turn(finish):
    shop = Shop()
    async with serving(finish, shop.price, workflows=[Together]) as queue:
        sources = ["try { await tools.finish() } finally { await tools.price() }", "await tools.price()"]
        assert await queue.run_workflow(Together, sources) == ["terminated", "cancelled"]
    assert shop.log == []


async def test_media_reach_the_report_and_a_result_cannot_pose_as_an_output():
    posing = {"toolscript_output": [1, {"media": [], "terminate_turn": True}]}
    shot = named("shot", lambda: Output("taken", media=[Media("image/png", PNG)]))
    async with serving(shot, named("fetch", lambda: posing)) as queue:
        report = await queue.run("[await tools.shot(), await tools.fetch()]")
    assert (json.loads(report.output), report.ending) == (["taken", posing], "completed")
    assert [item.data for item in report.media] == [PNG]


async def test_timers_are_temporals():
    async with serving() as queue:
        source = "const late = setTimeout(() => text('late'), 864e5); await new Promise(r => setTimeout(r, 300))"
        script = await queue.start(f"{source}; clearTimeout(late); 'woken'")
        assert (await script.report()).text == "woken"
        timers = await events(script.workflow, "timer_started")
    assert [timer.start_to_fire_timeout.ToMilliseconds() for timer in timers] == [86_400_000, 300]


@pytest.mark.parametrize(
    ("decision", "text", "payments"),
    [
        (True, "paid", ["pay 550"]),
        (Replace({"cents": 1}), "paid", ["pay 1"]),
        (Deny("too dear"), "denied: pay was denied: too dear", []),
    ],
)
async def test_an_approval_is_asked_by_query_and_answered_by_update(decision, text, payments):
    shop = Shop()
    async with serving(*shop.tools) as queue:
        script = await queue.start(PAY)
        [call] = await eventually(script.waiting)
        assert (call.tool, call.args, shop.log) == ("pay", {"cents": 550}, ["price"])
        with pytest.raises(WorkflowUpdateFailedError):
            await script.decide("another", True)
        await script.decide(call.id, decision)
        assert ((await script.report()).text, shop.log) == (text, ["price", *payments])


async def test_only_a_plain_yes_by_signal_approves():
    shop = Shop()
    async with serving(*shop.tools) as queue:
        script = await queue.start(PAY)
        [call] = await eventually(script.waiting)
        for args in [[], [call.id], [call.id, "no"], [call.id, 1], [[], True], [call.id, True, 1], [call.id, "later"]]:
            await script.workflow.signal("toolscript_decide", args=args)
        assert await script.waiting() == [call]
        await script.workflow.signal("toolscript_decide", args=[call.id, True])
        assert (await script.report()).text == "paid"


async def test_a_session_has_a_scope_and_a_hook_and_answers_any_call():
    shop = Shop()
    calls = [("tool_search", '{"query": "bill"}'), ("exec", '"await tools.price()"')]
    calls += [("exec", json.dumps(f"await tools.pay({{cents: {cents}}})")) for cents in (10, 1)]
    async with serving(*shop.tools, workflows=[Guarded]) as queue:
        script = ScriptHandle(await queue.start_workflow(Guarded, calls))
        [call] = await eventually(script.waiting)
        await script.decide(call.id, True)
        offered, found, price, dear, cheap = await script.workflow.result()
    assert "pay(" in offered and "price(" not in offered and "pay" in found
    assert "there is no tool named" in price and "too dear" in dear and (cheap, shop.log) == ("paid", ["pay 1"])


async def test_cancelling_the_workflow_cancels_its_calls():
    shop = Shop()
    async with serving(Tool(shop.hang, options=QUICK_HEARTBEAT)) as queue:
        script = await queue.start("await tools.hang()")
        await eventually(lambda: shop.log)
        await script.workflow.cancel()
        with pytest.raises(WorkflowFailureError) as failure:
            await script.report()
        assert isinstance(failure.value.cause, CancelledError)
        assert len(await events(script.workflow, "activity_task_cancel_requested")) == 1
        assert shop.log == ["hanging", "stopped"]


async def test_a_script_that_fails_cancels_its_calls():
    shop = Shop()
    async with serving(Tool(shop.hang, options=QUICK_HEARTBEAT)) as queue:
        report = await queue.run("tools.hang(); await new Promise(r => setTimeout(r, 500)); throw 'no'")
        assert (report.ending, report.calls[0].status) == ("failed", "unknown")
        assert shop.log == ["hanging", "stopped"]


@pytest.mark.parametrize("slow", ["await tools.hang()", "const t = Date.now(); while (Date.now() < t + 3000);"])
async def test_a_workflow_goes_on_after_it_has_cancelled_a_script(slow):
    async with serving(Tool(Shop().hang, options=QUICK_HEARTBEAT), workflows=[Impatient]) as queue:
        text = await queue.run_workflow(Impatient, f"{slow}; await tools.hang(); store('k', 1)", "load('k') ?? 'clean'")
    assert text == "clean"


async def test_the_store_carries_over_and_a_worker_that_has_the_run_does_not_replay_it():
    sources = [
        "store('a', 2n ** 60n); store('b', 1)",
        "store('b', undefined); for (const i of 'abc') await tools.price()",
    ]
    # With no cache, the workflow itself is replayed at every step.
    async with serving(Shop().price, workflows=[InTurn], max_cached_workflows=0) as queue:
        handle = await queue.start_workflow(InTurn, [*sources, "[load('a'), load('b')]"])
        assert (await handle.result())[2] == "[1152921504606846976,null]"
        # One for each script's start, and one for each result. A replay takes one more.
        assert len(await events(handle, "marker_recorded")) == 3 + 3


async def test_a_store_can_be_taken_to_the_next_workflow():
    async with serving(workflows=[Continued]) as queue:
        assert await queue.run_workflow(Continued, {}) == "3"


async def test_another_worker_goes_on_with_the_run_and_the_store():
    first, second, queue = Shop(), Shop(), Queue(await connect())
    sources = ["store('a', 1)", f"const id = crypto.randomUUID(); text(id); store('b', 2); {PAY}; text(id)"]
    async with queue.worker(*first.tools, workflows=[InTurn]):
        script = ScriptHandle(await queue.start_workflow(InTurn, [*sources, "load('a') + load('b')"]))
        [call] = await eventually(script.waiting)
    async with queue.worker(*second.tools, workflows=[InTurn]):
        await script.decide(call.id, True)
        _, ids, total = await script.workflow.result()
    assert (len(set(ids.split())), total, first.log, second.log) == (1, "3", ["price"], ["pay 550"])


async def test_more_runs_can_wait_than_a_worker_has_processes():
    async with serving(*Shop().tools, limits={"workers": 2}) as queue:
        scripts = [await queue.start(PAY) for _ in range(5)]
        for script, [call] in [(script, await eventually(script.waiting)) for script in scripts]:
            await script.decide(call.id, True)
        assert [(await script.report()).text for script in scripts] == ["paid"] * 5


class AnotherEngine(Interceptor):
    """Edits the journal on its way to the history."""

    def __init__(self, edits):
        self.edits = edits

    def intercept_activity(self, next):
        edits = self.edits

        class Editing(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                result = await super().execute_activity(input)
                for pattern, new in edits.items() if activity.info().is_local else ():
                    result = re.sub(pattern, new, result)
                return result

        return Editing(next)


OLD_ENGINE = {rb"\+[0-9a-f]{8}": b"+old"}


@pytest.mark.parametrize(
    ("edits", "has_price", "told"),
    [
        (OLD_ENGINE, True, "paid"),
        (OLD_ENGINE | {rb"pay\(\{cents\}": b"pay({cents: 1}"}, True, r"no new call was made.*\+old recorded it"),
        ({rb'version\\":2': rb'version\\":9'}, True, "no new call was made: .* its version is 9"),
        ({}, False, 'no new call was made: .* no tool "price"'),
    ],
)
async def test_another_versions_history_resumes_or_is_refused_before_any_new_call(edits, has_price, told):
    first, second, queue = Shop(), Shop(), Queue(await connect())
    async with queue.worker(*first.tools, interceptors=[AnotherEngine(edits)]):
        script = await queue.start(PAY)
        [call] = await eventually(script.waiting)
    async with queue.worker(*second.tools[0 if has_price else 1 :]):
        await script.decide(call.id, True)
        report = await script.report()
    assert re.search(told, report.text) and second.log == ([] if report.is_error else ["pay 550"])


@pytest.mark.parametrize(("traits", "runs"), [({}, 1), ({"idempotent": True}, 3), ({"read_only": True}, 3)])
async def test_only_a_read_or_an_idempotent_write_is_retried(traits, runs):
    ids = []

    def flaky():
        ids.append(activity.info().activity_id)
        return "done" if len(ids) == 3 else {}["key"]

    async with serving(Tool(named("write", flaky), **traits)) as queue:
        report = await queue.run("await tools.write().catch(e => e.message)")
    assert (report.text, len(ids), len(set(ids))) == ("done" if runs == 3 else "KeyError: 'key'", runs, 1)


async def test_a_write_that_times_out_or_loses_its_worker_has_an_unknown_outcome():
    shop, queue = Shop(), Queue(await connect())
    async with queue.worker(Tool(shop.hang, timeout_ms=500)):
        timed_out = await queue.run("await tools.hang()")
    async with queue.worker(shop.hang):
        script = await queue.start("await tools.hang()")
        await eventually(lambda: shop.log.count("hanging") == 2)
    async with queue.worker(shop.hang):
        interrupted = await script.report()
    assert [report.calls[0].status for report in (timed_out, interrupted)] == ["unknown"] * 2
    assert "took too long" in timed_out.text and "was interrupted" in interrupted.text and "unknown" in interrupted.text
    assert shop.log.count("hanging") == 2


async def test_a_long_call_is_kept_alive_and_keeps_its_own_heartbeats_details():
    @activity.defn
    async def long() -> int:
        if activity.info().attempt > 1:
            return activity.info().heartbeat_details[0]
        activity.heartbeat(7)
        await asyncio.sleep(3)
        raise ConnectionError

    @activity.defn
    async def slow() -> str:
        await asyncio.sleep(4)
        return "alive"

    async with serving(
        Tool(long, idempotent=True, options=QUICK_HEARTBEAT), Tool(slow, options=QUICK_HEARTBEAT)
    ) as queue:
        assert (await queue.run("await Promise.all([tools.long(), tools.slow()])")).text == '[7,"alive"]'


async def test_errors_reach_the_script():
    def failing(name, error):
        def fail():
            raise error

        return named(name, fail)

    tools = [
        failing("a", ToolError("no", data={"code": 1})),
        failing("b", ApplicationError("gone", 404, type="NotFound")),
        failing("c", ValueError("x" * 5_000_000)),
        named("d", object),
        named("e", lambda: float("nan")),
    ]
    source = "await Promise.all([...'abcde'].map(n => tools[n]().catch(e => [e.message.slice(0, 40), e.data])))"
    async with serving(*tools) as queue:
        errors = json.loads((await queue.run(source)).output)
    assert errors[:3] == [["no", {"code": 1}], ["NotFound: gone", [404]], ["ValueError: " + "x" * 28, None]]
    assert errors[3][0].startswith("d ran, but its result cannot") and errors[4][0].startswith(
        "e ran, but result is nan"
    )


async def test_an_oversized_result_or_argument_is_our_error_and_nothing_runs_again():
    shop = Shop()
    calls = "tools.blob({size: 2.5e6}), tools.blob({size: 4e5, letter: 'я'}), tools.measure({text: 'я'.repeat(4e5)})"
    async with serving(Tool(shop.blob, read_only=True), shop.measure) as queue:
        report = await queue.run(f"(await Promise.allSettled([{calls}])).map(r => r.reason.kind + r.reason.message)")
    assert [error.startswith("too_large") and "value_bytes" in error for error in json.loads(report.output)] == [
        True
    ] * 3
    assert shop.log == ["blob", "blob"]


async def test_large_values_together_fit_temporals_messages():
    shop = Shop()
    source = """
        const texts = await Promise.all(Array.from({length: 6}, () => tools.blob({size: 9e5})));
        const sizes = await Promise.all(texts.map(text => tools.measure({text})));
        [0, 1, 2].forEach(n => store(`k${n}`, texts[n]));
        sizes.reduce((a, b) => a + b)"""
    async with serving(shop.blob, shop.measure, workflows=[InTurn]) as queue:
        assert await queue.run_workflow(InTurn, [source, "(load('k0') + load('k2')).length"]) == ["5400000", "1800000"]
    assert len(shop.log) == 12


async def test_a_full_history_ends_the_script_and_not_the_workflow():
    shop = Shop()
    sources = ["await Promise.all(Array.from({length: 200}, () => tools.blob({size: 99e4})))"] * 2
    async with serving(shop.blob, workflows=[InTurn]) as queue:
        texts = await queue.run_workflow(InTurn, sources)
    assert ["history has no room" in text for text in texts] == [True, True] and len(shop.log) < 50


async def test_sessions_and_errors_share_the_room_in_the_history():
    def refuse():
        raise ApplicationError("no", "x" * 1_900_000)

    flood = "await Promise.allSettled(Array.from({length: 30}, () => tools.%s))"
    async with serving(Shop().blob, named("refuse", refuse), workflows=[Apart]) as queue:
        assert "failed" in await queue.run_workflow(Apart, [flood % "blob({size: 95e4})"] * 2)
        assert await queue.run_workflow(Apart, [flood % "refuse()"] * 2) == ["completed"] * 2


async def test_a_hook_that_catches_its_cancellation_does_not_hold_up_the_end():
    shop = Shop()
    async with serving(*shop.tools, shop.hang, workflows=[Notifying]) as queue:
        source = "tools.pay({cents: 1}); await new Promise(r => setTimeout(r, 100)); throw 1"
        assert await queue.run_workflow(Notifying, source) == "failed"


async def test_too_many_calls_or_timers_are_our_error():
    async with serving(Shop().price) as queue:
        calls = await queue.run("for (;;) tools.price()")
        timers = await queue.run("for (let i = 0; i < 9000; i++) setTimeout(() => {}, 1e6); await tools.price()")
    assert calls.error.limit == "calls" and "history has no room" in timers.text


async def test_a_report_with_many_long_excerpts_still_fits_a_payload():
    source = (
        "for (let i = 0; i < 2000; i++) await tools.measure({[`😀`.repeat(200)]: `😀`.repeat(200)}).catch(() => {})"
    )
    async with serving(Shop().measure) as queue:
        report = await queue.run(source)
    assert (report.ending, len(report.calls), report.calls[0].args) == ("completed", 2000, "…")


async def test_a_tool_can_be_an_activity_of_another_queues_worker():
    shop, elsewhere = Shop(), Queue(await connect())
    async with serving(Tool(Shop().price, options={"task_queue": elsewhere.name})) as queue:
        async with Worker(queue.client, task_queue=elsewhere.name, activities=[shop.price]):
            assert ((await queue.run("await tools.price()")).text, shop.log) == ("550", ["price"])


async def test_a_mistake_in_the_set_up_is_named():
    queue, shop = Queue(await connect()), Shop()
    with pytest.raises(ValueError, match="Declare it idempotent"):
        Tool(shop.pay, options={"retry_policy": RetryPolicy()})
    with pytest.raises(TypeError, match="activity.defn"):
        CodeModePlugin([time.time])
    with pytest.raises(ValueError, match="another tool has that name"):
        CodeModePlugin([shop.pay, shop.pay])
    with pytest.raises(ValueError, match="'cals' is not one of"):
        queue.worker(limits={"cals": 1})
    with pytest.raises(TypeError, match="takes `client`"):
        await run_script("1")
