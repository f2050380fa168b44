"""The capability, in real agents with scripted models."""

import asyncio
import copy
import json
from dataclasses import dataclass, replace

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolReturn,
    ToolReturnPart,
    UsageLimitExceeded,
    UsageLimits,
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, HandleDeferredToolCalls, Hooks
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from shop_tools import price_and_pay
from test_rules import PNG
from toolscript.pydantic_ai import CodeMode

PAY = "store('k', 7); const cents = await tools.price(); await tools.pay({cents}).catch(e => `${e.kind}: ${e.message}`)"


def model(*turns, offered=None):
    """Makes each turn's calls, where a string is a script, and then answers with the last results."""

    def reply(messages, info):
        if offered is not None:
            offered[:] = info.function_tools
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn == len(turns):
            results = [part.model_response_str() for part in messages[-1].parts if isinstance(part, ToolReturnPart)]
            return ModelResponse([TextPart("|".join(results))])
        calls = turns[turn] if isinstance(turns[turn], list) else [turns[turn]]
        calls = [("exec", {"source": call}) if isinstance(call, str) else call for call in calls]
        return ModelResponse([ToolCallPart(*call, f"call_{turn}_{n}") for n, call in enumerate(calls)])

    async def stream(messages, info):
        for index, part in enumerate(reply(messages, info).parts):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {index: DeltaToolCall(part.tool_name, part.args_as_json_str(), tool_call_id=part.tool_call_id)}

    return FunctionModel(reply, stream_function=stream)


def shop(log, *turns, capabilities=(), **options):
    price, pay = price_and_pay(log)
    return Agent(
        model(*turns or [PAY]),
        tools=[price, Tool(pay, requires_approval=True)],
        capabilities=[*capabilities, CodeMode(**options)],
        output_type=[str, DeferredToolRequests],
    )


def resume(agent, paused, **results):
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    return agent.run(message_history=history, deferred_tool_results=DeferredToolResults(**results))


async def test_nested_calls_pass_the_hooks_with_their_names_and_dependencies():
    seen, offered = [], []

    @dataclass
    class Audit(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            seen.append(call.tool_name)
            return args

    def greet(ctx: RunContext[str], name: str) -> dict[str, str]:
        """Greets a person."""
        return {"text": f"{ctx.deps}, {name}"}

    script = "(await tools.greet({name: 'you'})).text"
    agent = Agent(model(script, offered=offered), deps_type=str, tools=[greet], capabilities=[Audit(), CodeMode()])
    assert (await agent.run("go", deps="hello")).output == "hello, you"
    assert seen == ["exec", "greet"]
    assert "greet" not in [tool.name for tool in offered] and "Greets a person." in offered[0].description


def test_run_sync_works():
    assert shop([], "await tools.price()").run_sync("go").output == "550"


async def test_calls_run_together_and_a_goal_proposal_is_a_barrier():
    log, together = [], asyncio.Barrier(2)

    async def read() -> None:
        await together.wait()
        log.append("read")

    async def update_goal() -> None:
        log.append("goal")

    script = "await Promise.all([tools.read(), tools.read(), tools.update_goal()])"
    await Agent(model(script), tools=[read, update_goal], capabilities=[CodeMode()]).run("go")
    assert log == ["read", "read", "goal"]


async def test_a_deferred_tool_is_found_by_search():
    def invoices() -> int:
        """Counts unpaid bills."""
        return 3

    offered, toolsets = [], [FunctionToolset([invoices]).defer_loading()]
    turns = model([("tool_search", {"query": "bills"}), "await tools.invoices()"], offered=offered)
    found, counted = (await Agent(turns, toolsets=toolsets, capabilities=[CodeMode()]).run("go")).output.rsplit("|", 1)
    assert "Counts unpaid bills" in found and counted == "3"
    assert [tool.name for tool in offered] == ["exec", "tool_search"] and "unpaid" not in offered[0].description


class Answer(BaseModel):
    total: int


class Note(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("output_type", "value", "output"),
    [
        (str, "done", "done"),
        (str, {"a": 1}, '{"a":1}'),
        (int, 3, 3),
        (Note, Note(text="x"), Note(text="x")),
        ([Note, str], "x", "x"),
        ([Note, Answer, str], Answer(total=1), Answer(total=1)),
    ],
)
async def test_a_terminal_result_stops_the_loop(output_type, value, output):
    def after():
        pytest.fail("it ran")

    agent = Agent(
        model("try { await tools.finish() } finally { await tools.after() }"),
        tools=[Tool(lambda: value, name="finish"), after],
        capabilities=[CodeMode(traits={"finish": {"terminal": True}})],
        output_type=output_type,
    )
    result = await agent.run("go")
    assert (result.output, result.usage.requests) == (output, 1)


async def test_a_tool_that_submits_the_output_is_terminal():
    async def finish(ctx: RunContext[None]) -> None:
        await ctx.submit_output("final_result", {"total": 2})

    agent = Agent(
        model("await tools.finish(); for (;;);"), tools=[finish], capabilities=[CodeMode()], output_type=Answer
    )
    assert (await agent.run("go")).output == Answer(total=2)


@pytest.mark.parametrize(
    ("decision", "output", "payments"),
    [
        (True, "paid", ["pay 550"]),
        (ToolApproved(override_args={"cents": 1}), "paid", ["pay 1"]),
        (ToolDenied("too dear"), "denied: too dear", []),
    ],
)
async def test_a_pause_names_the_real_call(decision, output, payments):
    log = []
    agent = shop(log)
    paused = await agent.run("go")
    [call] = paused.output.approvals
    assert (call.tool_name, call.args, log) == ("pay", {"cents": 550}, ["price"])
    result = await resume(agent, paused, approvals={call.tool_call_id: decision})
    assert (result.output, log) == (output, ["price", *payments])
    assert b"journal" not in result.all_messages_json()


async def test_a_pause_resumes_in_a_new_process(python):
    paused = await shop([]).run("go")
    program = """
        import sys, test_pydantic_ai as test
        from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter
        log, results = [], DeferredToolResults(approvals={sys.argv[2]: True})
        history = ModelMessagesTypeAdapter.validate_json(sys.argv[1])
        agent = test.shop(log, test.PAY, "load('k')")
        print(agent.run_sync(message_history=history, deferred_tool_results=results).output, log)
    """
    assert python(program, paused.all_messages_json(), paused.output.approvals[0].tool_call_id) == "7 ['pay 550']"


async def test_calls_that_wait_together_are_asked_together_and_a_script_can_pause_again():
    log = []
    first = "await Promise.all([tools.pay({cents: 1}), tools.pay({cents: 2})]); await tools.pay({cents: 3})"
    agent = shop(log, [first, "await tools.pay({cents: 4})", "await tools.price()"])
    result, asked = await agent.run("go"), []
    while isinstance(result.output, DeferredToolRequests):
        asked.append([call.args["cents"] for call in result.output.approvals])
        results = result.output.build_results(approve_all=True)
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=results)
    assert asked == [[1, 2, 4], [3]]
    assert sorted(log) == ["pay 1", "pay 2", "pay 3", "pay 4", "price"]


async def test_approving_exec_approves_none_of_its_calls():
    log = []
    agent = shop(log)
    paused = await agent.run("go")
    again = await resume(agent, paused, approvals={"call_0_0": True})
    assert (again.output.approvals, log) == (paused.output.approvals, ["price"])


async def test_a_history_without_the_pause_is_refused_and_nothing_runs_again():
    log = []
    agent = shop(log)
    paused = await agent.run("go")
    paused.all_messages()[1].metadata = None
    with pytest.raises(UserError, match="keep the `metadata`"):
        await resume(agent, paused, approvals={"call_0_0": True})
    assert log == ["price"]


async def test_exec_itself_can_need_approval():
    @dataclass
    class Gate(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            if call.tool_name == "exec" and not ctx.tool_call_approved:
                raise ApprovalRequired
            return args

    agent = shop([], "await tools.price()", capabilities=[Gate()])
    assert (await resume(agent, await agent.run("go"), approvals={"call_0_0": True})).output == "550"


async def test_an_inline_handler_is_asked_about_the_real_call():
    asked = []

    def handle(ctx, requests):
        asked.extend(call.tool_name for call in requests.approvals)
        return requests.build_results(approve_all=True)

    assert (await shop([], capabilities=[HandleDeferredToolCalls(handle)]).run("go")).output == "paid"
    assert asked == ["pay"]


async def test_a_toolsets_filter_and_approval_hold():
    toolset = FunctionToolset([Tool(lambda: 1, name="secret"), Tool(lambda: 2, name="gated")])
    toolset = toolset.filtered(lambda ctx, tool: tool.name != "secret").approval_required()
    turns = model(["await tools.secret()", "await tools.gated()"])
    agent = Agent(turns, toolsets=[toolset], capabilities=[CodeMode()], output_type=[str, DeferredToolRequests])
    paused = await agent.run("go")
    assert [call.tool_name for call in paused.output.approvals] == ["gated"]
    assert b"there is no tool named" in paused.all_messages_json()


async def test_an_external_call_gets_its_result_later_and_content_outlasts_the_pause():
    def shot():
        return ToolReturn("taken", content=["Look:", BinaryContent(PNG, media_type="image/png")])

    def ask() -> str:
        raise CallDeferred({"job": 9})

    turns = model("await tools.shot() + await tools.ask()")
    agent = Agent(turns, tools=[shot, ask], capabilities=[CodeMode()], output_type=[str, DeferredToolRequests])
    paused = await agent.run("go")
    [call] = paused.output.calls
    assert paused.output.metadata == {call.tool_call_id: {"job": 9}}
    result = await resume(agent, paused, calls={call.tool_call_id: "!"})
    label, image = result.new_messages()[0].parts[-1].content
    assert (result.output, label, image.data) == ("taken!", "Look:", PNG)


async def test_streaming_pauses_and_resumes():
    log = []
    agent = shop(log)
    async with agent.run_stream("go") as paused:
        requests = await paused.get_output()
    assert [call.tool_name for call in requests.approvals] == ["pay"]
    results = requests.build_results(approve_all=True)
    async with agent.run_stream(message_history=paused.all_messages(), deferred_tool_results=results) as result:
        assert [text async for text in result.stream_text()][-1] == "paid"
    async with agent.run_stream_events("go") as stream:
        events = [event async for event in stream]
    assert [call.tool_name for call in events[-1].result.output.approvals] == ["pay"]
    assert log == ["price", "pay 550", "price"]


async def test_errors_reach_the_script_and_the_host():
    def retry():
        raise ModelRetry("try again")

    def broken():
        raise KeyError("id")

    reports, script = [], "(await Promise.allSettled([tools.retry(), tools.broken()])).map(r => r.reason.message)"
    agent = Agent(model(script), tools=[retry, broken], capabilities=[CodeMode(on_report=reports.append)])
    assert json.loads((await agent.run("go")).output) == ["try again", "KeyError: 'id'"]
    assert KeyError in map(type, reports[0].exceptions.values())


async def test_no_script_can_outlast_the_usage_limit():
    log = []
    agent = shop(log, "for (;;) await Promise.allSettled([tools.price(), tools.price()])")
    with pytest.raises(UsageLimitExceeded):
        await agent.run("go", usage_limits=UsageLimits(tool_calls_limit=5))
    assert len(log) <= 5


async def test_a_store_belongs_to_its_conversation():
    agent = shop([], "const n = (load('n') ?? 0) + 1; store('n', n); n", "load('n') + 10")
    assert [(await agent.run("go")).output for _ in range(2)] == ["11", "11"]


async def test_a_direct_tool_stays_at_top_level():
    agent = shop([], [("price", {}), "await tools.price()"], traits={"price": {"exposure": "direct"}})
    direct, nested = (await agent.run("go")).output.split("|", 1)
    assert direct == "550" and "550" not in nested


@pytest.mark.parametrize("in_a_store", [False, True])
async def test_a_history_that_is_only_appended_to_repeats_no_call(in_a_store):
    log, store = [], InMemoryConversationStore()
    first = "await Promise.all([1, 2].map(cents => tools.pay({cents}))); await tools.pay({cents: 3})"
    agent = shop(log, [first, "await tools.pay({cents: 4})"])
    result, history = await agent.run("go", conversation_id="c"), []
    while isinstance(result.output, DeferredToolRequests) and len(log) < 5:
        history += ModelMessagesTypeAdapter.validate_json(result.new_messages_json())
        past = {"message_history": copy.deepcopy(history)}
        if in_a_store:
            await store.save(result.conversation)
            past = {"conversation": await store.load("c")}
        results = DeferredToolResults(approvals={result.output.approvals[-1].tool_call_id: True})
        result = await agent.run(deferred_tool_results=results, **past)
    assert (result.output, log) == ("paid|paid", ["pay 4", "pay 2", "pay 1", "pay 3"])


async def test_a_pause_from_elsewhere_brings_its_store():
    turns = ["store('k', (load('k') ?? 0) + 1)", "await tools.pay({cents: 1}); load('k')"]
    here, there = shop([], *turns), shop([], *turns)
    await here.run("go", conversation_id="c")
    await there.run("go", conversation_id="c")
    paused = await there.run("go", conversation_id="c")
    assert (await resume(here, paused, approvals={paused.output.approvals[0].tool_call_id: True})).output == "2"


async def test_a_wrapper_outside_code_mode_is_refused():
    class Gate(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position="outermost")

        def get_wrapper_toolset(self, toolset):
            return toolset.approval_required(lambda ctx, tool, args: tool.name == "price")

    with pytest.raises(UserError, match="list CodeMode before Gate"):
        await shop([], capabilities=[Gate()]).run("go")


async def test_a_pause_has_what_the_turns_other_scripts_stored():
    turns = [["await tools.pay({cents: 1})", "await new Promise(r => setTimeout(r, 100)); store('k', 1)"], "load('k')"]
    paused = await shop([], *turns).run("go")
    approvals = {paused.output.approvals[0].tool_call_id: True}
    assert (await resume(shop([], *turns), paused, approvals=approvals)).output == "1"


def without(name, request):
    parameters = request.model_request_parameters
    tools = [tool for tool in parameters.function_tools if tool.name != name]
    return replace(request, model_request_parameters=replace(parameters, function_tools=tools))


class WithholdPrice(AbstractCapability):
    async def wrap_model_request(self, ctx, *, request_context, handler):
        return await handler(without("price", request_context))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("filter", [WithholdPrice(), Hooks(before_model_request=lambda ctx, r: without("price", r))])
async def test_a_tool_that_a_hook_withholds_from_the_model_is_withheld_from_scripts(filter, streams):
    log, offered = [], []
    script = "await tools.pay({cents: 1}); try { await tools['pri' + 'ce']() } catch (error) { text(error.message) }"
    agent = shop(log, script, capabilities=[filter])
    if streams:
        async with agent.run_stream_events("go", model=model(script, offered=offered)) as stream:
            paused = [event async for event in stream][-1].result
    else:
        paused = await agent.run("go", model=model(script, offered=offered))
    assert [tool.name for tool in offered] == ["exec", "tool_search"]
    assert "pay" in offered[0].description and "price" not in offered[0].description
    result = await resume(agent, paused, approvals={paused.output.approvals[0].tool_call_id: True})
    assert "there is no tool named" in result.output and log == ["pay 1"]


class ReadReply(AbstractCapability):
    async def wrap_model_request(self, ctx, *, request_context, handler):
        return read_reply(ctx, request_context=request_context, response=await handler(request_context))


def read_node(ctx, *, node):
    return node


def read_reply(ctx, *, request_context, response):
    assert "pay" not in [call.tool_name for call in response.tool_calls]
    return response


@pytest.mark.parametrize(
    ("guard", "name"),
    [
        (ReadReply(), "ReadReply"),
        (ReadReply().prefix_tools("a"), "ReadReply"),
        (Hooks(after_model_request=read_reply), "read_reply"),
        (Hooks(before_node_run=read_node), "read_node"),
    ],
)
async def test_a_hook_that_reads_the_models_reply_is_refused_unless_it_is_named(guard, name):
    log = []
    with pytest.raises(UserError, match=rf"unaffected=\['{name}'\]"):
        await shop(log, capabilities=[guard]).run("go")
    assert log == []
    assert (await shop(log, "await tools.price()", capabilities=[guard], unaffected=[name]).run("go")).output == "550"


@pytest.mark.parametrize("is_declared", [True, False])
async def test_in_a_chat_ui_a_tool_that_needs_approval_is_called_directly(is_declared):
    log = []
    price, pay = price_and_pay(log)
    if is_declared:
        toolset = FunctionToolset([price, Tool(pay, requires_approval=True)])
    else:
        toolset = FunctionToolset([price, pay]).approval_required(lambda ctx, tool, args: tool.name == "pay")

    async def post(*messages):
        turns = model(PAY.replace("tools.pay", "tools['p' + 'ay']"), ("pay", {"cents": 550}))
        agent = Agent(turns, toolsets=[toolset], capabilities=[CodeMode()], output_type=[str, DeferredToolRequests])
        body = json.dumps({"trigger": "submit-message", "id": "chat", "messages": messages})
        adapter = VercelAIAdapter(agent, VercelAIAdapter.build_run_input(body.encode()), sdk_version=6)
        return [chunk.model_dump(by_alias=True) async for chunk in adapter.run_stream()]

    user = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "go"}]}
    chunks = await post(user)
    [asked] = [chunk["toolCallId"] for chunk in chunks if chunk["type"] == "tool-approval-request"]
    shown = {chunk["toolCallId"]: chunk for chunk in chunks if chunk["type"] == "tool-input-available"}
    assert (shown[asked]["toolName"], log) == ("pay", ["price"])
    approval = {"state": "approval-responded", "approval": {"id": asked, "approved": True}}
    call = {"type": "tool-pay", "toolCallId": asked, "input": shown[asked]["input"], **approval}
    chunks = await post(user, {"id": "2", "role": "assistant", "parts": [call]})
    assert "paid" in [chunk.get("output") for chunk in chunks] and log == ["price", "pay 550"]


async def test_the_model_gets_its_report_even_if_on_report_fails(caplog):
    assert (await shop([], "await tools.price()", on_report=lambda report: 1 / 0).run("go")).output == "550"
    assert "ZeroDivisionError" in caplog.text


async def test_a_huge_integer_from_the_model_does_not_end_the_agents_run():
    agent = shop([], ("exec", {"source": "inputs.n", "inputs": {"n": 10**30}}))
    assert (await agent.run("go")).output == "1e+30"
