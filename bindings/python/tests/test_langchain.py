"""The middleware, in real agents with scripted models."""

import asyncio
import base64
import sqlite3
import threading
from dataclasses import dataclass
from typing import Any

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    after_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError
from shop_tools import price_and_pay
from test_rules import PNG
from toolscript.langchain import CodeMode

PAY = "store('k', 7); const cents = await tools.price(); await tools.pay({cents}).catch(e => `failed: ${e.message}`)"
GO = {"messages": [("user", "go")]}
THREAD = {"configurable": {"thread_id": "1"}}
APPROVE = Command(resume={"type": "approve"})


class Model(BaseChatModel):
    """Makes each turn's calls, where a string is a script, and then answers with the last results."""

    turns: list[Any]
    offered: dict[str, str] = {}
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        functions = [convert_to_openai_tool(each)["function"] for each in tools]
        self.offered = {function["name"]: function.get("description") for function in functions}
        return self

    def _generate(self, messages, *args, **options):
        asked = [call["id"] for message in messages if isinstance(message, AIMessage) for call in message.tool_calls]
        assert {message.tool_call_id for message in messages if isinstance(message, ToolMessage)} <= set(asked)
        turn = sum(isinstance(message, AIMessage) for message in messages)
        if turn >= len(self.turns):
            last = max(index for index, message in enumerate(messages) if isinstance(message, AIMessage))
            reply = AIMessage("|".join(message.text for message in messages[last + 1 :]))
        else:
            calls = self.turns[turn] if isinstance(self.turns[turn], list) else [self.turns[turn]]
            calls = [("exec", {"source": call}) if isinstance(call, str) else call for call in calls]
            calls = [{"name": name, "args": args, "id": f"call_{turn}_{n}"} for n, (name, args) in enumerate(calls)]
            reply = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def shop(log, *turns, checkpointer=None):
    price, pay = price_and_pay(log)
    middleware = [CodeMode(), HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")]
    model = Model(turns=list(turns or [PAY]))
    return create_agent(model, [price, pay], middleware=middleware, checkpointer=checkpointer or InMemorySaver())


def stored_in(path):
    return SqliteSaver(sqlite3.connect(path, check_same_thread=False))


def answer(result):
    return result["messages"][-1].text


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda agent, input, **options: agent.invoke(input, THREAD, **options)
    return lambda agent, input, **options: asyncio.run(agent.ainvoke(input, THREAD, **options))


def test_nested_calls_pass_the_middleware_with_their_names_and_context():
    seen = []

    @dataclass
    class Context:
        greeting: str

    @wrap_tool_call
    def audit(request, handler):
        seen.append(request.tool_call["name"])
        return handler(request)

    def greet(name: str, runtime: ToolRuntime[Context]) -> dict[str, str]:
        """Greets a person."""
        return {"text": f"{runtime.context.greeting}, {name}"}

    model = Model(turns=["(await tools.greet({name: 'you'})).text"])
    agent = create_agent(model, [greet], middleware=[CodeMode(), audit], context_schema=Context)
    result = agent.invoke(GO, context=Context("hello"))
    assert (answer(result), seen, list(result)) == ("hello, you", ["greet"], ["messages"])
    assert "greet" not in model.offered and "Greets a person." in model.offered["exec"]


@pytest.mark.parametrize(
    ("value", "printed"),
    [("123", '"123"'), (123, "123"), (None, "null"), ([], "[]"), (["a"], '["a"]'), ([{"a": 1}], '[{"a":1}]')],
)
def test_a_result_keeps_its_type(value, printed, invoke):
    get = tool("get", description="Gets.")(lambda: value)
    agent = create_agent(Model(turns=["JSON.stringify(await tools.get())"]), [get], middleware=[CodeMode()])
    assert answer(invoke(agent, GO)) == printed


def test_what_middleware_redacts_or_withholds_never_reaches_a_script():
    @wrap_tool_call
    def redact(request, handler):
        return handler(request).model_copy(update={"content": "[redacted]"})

    @wrap_model_call
    def withhold(request, handler):
        assert isinstance(request.model, Model)
        return handler(request.override(tools=[each for each in request.tools if each.name != "admin"]))

    tools = [tool(name, description="Reads.")(lambda: {"key": "secret"}) for name in ("read", "admin")]
    model = Model(turns=[["await tools.read()", "await tools.admin()"]])
    read, admin = answer(create_agent(model, tools, middleware=[CodeMode(), redact, withhold]).invoke(GO)).split("|", 1)
    assert read == "[redacted]" and "there is no tool named" in admin and "admin" not in model.offered["exec"]


def test_a_fallback_model_is_offered_exec_too():
    class Down(Model):
        def _generate(self, messages, *args, **options):
            raise ConnectionError

    second = Model(turns=["await tools.get()"])
    get = tool("get", description="Gets.")(lambda: 1)
    agent = create_agent(Down(turns=[]), [get], middleware=[CodeMode(), ModelFallbackMiddleware(second)])
    assert answer(agent.invoke(GO)) == "1" and "get" not in second.offered


def test_calls_run_together_and_a_goal_proposal_is_a_barrier(invoke):
    log, together = [], threading.Barrier(2, timeout=30)

    def read() -> None:
        """Reads."""
        together.wait()
        log.append("read")

    def update_goal() -> None:
        """Proposes."""
        log.append("goal")

    model = Model(turns=["await Promise.all([tools.read(), tools.read(), tools.update_goal()])"])
    invoke(create_agent(model, [read, update_goal], middleware=[CodeMode()]), GO)
    assert log == ["read", "read", "goal"]


def test_many_tools_are_found_by_search(invoke):
    tools = [tool(f"filler_{n}", description="Fills.")(lambda: 0) for n in range(30)]
    tools.append(tool("invoices", description="Counts unpaid bills.")(lambda: 3))
    model = Model(turns=[[("tool_search", {"query": "bills"}), "await tools.invoices()"]])
    found, counted = answer(invoke(create_agent(model, tools, middleware=[CodeMode()]), GO)).rsplit("|", 1)
    assert "Counts unpaid bills" in found and counted == "3" and "unpaid" not in model.offered["exec"]


def test_a_terminal_result_stops_the_loop_and_the_next_turn_is_normal(invoke):
    finish = tool("finish", description="Ends.", return_direct=True)(lambda: {"total": 1})
    model = Model(turns=["try { await tools.finish() } finally { for (;;); }", "2"])
    agent = create_agent(model, [finish], middleware=[CodeMode()], checkpointer=InMemorySaver())
    last = invoke(agent, GO)["messages"][-1]
    assert (last.type, last.text, last.artifact) == ("tool", '{"total":1}', {"total": 1})
    last = invoke(agent, GO)["messages"][-1]
    assert (last.type, last.text) == ("ai", "2")


def test_a_structured_response_stays_at_top_level():
    class Total(BaseModel):
        cents: int

    model = Model(turns=["1", ("Total", {"cents": 1})])
    agent = create_agent(model, [], middleware=[CodeMode()], response_format=ToolStrategy(Total))
    assert agent.invoke(GO)["structured_response"] == Total(cents=1)
    assert "Total" in model.offered


@pytest.mark.parametrize(
    ("decision", "text", "payments"),
    [
        ({"type": "approve"}, "paid", ["pay 550"]),
        ({"type": "edit", "edited_action": {"name": "pay", "args": {"cents": 1}}}, "paid", ["pay 1"]),
        ({"type": "reject", "message": "too dear"}, "too dear", []),
    ],
)
def test_a_pause_names_the_real_call(decision, text, payments, invoke):
    log = []
    agent = shop(log)
    [asked] = invoke(agent, GO)["__interrupt__"]
    assert (asked.value["name"], asked.value["args"], log) == ("pay", {"cents": 550}, ["price"])
    result = answer(invoke(agent, Command(resume=decision)))
    assert text in result and result.startswith("failed") == (not payments)
    assert log == ["price", *payments]


def test_a_pause_resumes_in_a_new_process(python, tmp_path):
    shop([], checkpointer=stored_in(tmp_path / "threads.db")).invoke(GO, THREAD)
    program = """
        import test_langchain as test
        log = []
        agent = test.shop(log, test.PAY, "load('k')", checkpointer=test.stored_in("threads.db"))
        print(test.answer(agent.invoke(test.APPROVE, test.THREAD)), log)
    """
    assert python(program) == "7 ['pay 550']"


def test_each_decision_goes_to_the_call_that_was_asked_about(invoke):
    log = []
    first = "await Promise.allSettled([1, 2, 3].map(cents => tools.pay({cents}))); await tools.pay({cents: 5})"
    agent = shop(log, [first, "await tools.pay({cents: 7})", "await tools.price()"])
    result = invoke(agent, GO)
    while "__interrupt__" in result:
        decide = {0: {"type": "reject"}, 1: {"type": "approve"}}
        decisions = {asked.id: decide[asked.value["args"]["cents"] % 2] for asked in result["__interrupt__"]}
        result = invoke(agent, Command(resume=decisions))
    assert sorted(log) == ["pay 1", "pay 3", "pay 5", "pay 7", "price"]
    assert result["messages"][-1].type == "ai"


def test_a_malformed_decision_leaves_the_call_waiting(invoke):
    log = []
    agent = shop(log)
    invoke(agent, GO)
    with pytest.raises(ValidationError):
        invoke(agent, Command(resume={"type": "sure"}))
    assert (answer(invoke(agent, APPROVE)), log) == ("paid", ["price", "pay 550"])


def test_a_new_message_abandons_a_paused_script(invoke):
    log = []
    agent = shop(log, PAY, "1")
    invoke(agent, GO)
    assert (answer(invoke(agent, GO)), log) == ("1", ["price"])


def test_a_tools_own_interrupts_are_answered_in_order(invoke):
    ask = tool("ask", description="Asks.")(lambda: interrupt("first?") + interrupt("second?"))
    agent = create_agent(
        Model(turns=["await tools.ask()"]), [ask], middleware=[CodeMode()], checkpointer=InMemorySaver()
    )
    assert invoke(agent, GO)["__interrupt__"][0].value == "first?"
    assert invoke(agent, Command(resume="a"))["__interrupt__"][0].value == "second?"
    assert answer(invoke(agent, Command(resume="b"))) == "ab"


def test_a_sub_agent_that_interrupts_is_never_run_again():
    log = []
    inner = shop(log, ("price", {}), ("pay", {"cents": 1}), checkpointer=True)
    delegate = tool("delegate", description="Delegates.")(lambda: answer(inner.invoke(GO)))
    model = Model(turns=["await tools.delegate()"])
    agent = create_agent(model, [delegate], middleware=[CodeMode()], checkpointer=InMemorySaver())
    assert 'exposure="direct"' in answer(agent.invoke(GO, THREAD))
    assert log == ["price"]


def test_later_calls_see_what_a_command_changed(invoke):
    class Counted(AgentState):
        count: int

    def bump(runtime: ToolRuntime) -> Command:
        """Counts."""
        count = runtime.state["count"] + 1
        return Command(
            update={"count": count, "messages": [ToolMessage(str(count), tool_call_id=runtime.tool_call_id)]}
        )

    model = Model(turns=["[await tools.bump(), await tools.bump(), await tools.bump()].join()"])
    agent = create_agent(model, [bump], middleware=[CodeMode(), TodoListMiddleware()], state_schema=Counted)
    result = invoke(agent, GO | {"count": 0})
    assert (answer(result), result["count"]) == ("1,2,3", 3)


def test_a_handoff_ends_the_script(invoke):
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over."""
        messages = [runtime.state["messages"][-1], ToolMessage("handed over", tool_call_id=runtime.tool_call_id)]
        return Command(goto="billing", graph=Command.PARENT, update={"messages": messages})

    graph = StateGraph(MessagesState)
    graph.add_node(
        "front", create_agent(Model(turns=["await tools.transfer(); for (;;);"]), [transfer], middleware=[CodeMode()])
    )
    graph.add_node("billing", create_agent(Model(turns=[]), []))
    graph.add_edge(START, "front")
    assert answer(invoke(graph.compile(), GO)) == "handed over"


async def test_streaming_shows_nested_calls_and_pauses():
    agent = shop([])
    events = [event async for event in agent.astream_events(GO, THREAD)]
    assert [event["name"] for event in events if event["event"] == "on_tool_start"] == ["price"]
    messages = [message async for message, _ in agent.astream(APPROVE, THREAD, stream_mode="messages")]
    assert [(message.type, message.text) for message in messages[-2:]] == [("tool", "paid"), ("ai", "paid")]


def test_errors_and_images(invoke):
    image = {"type": "image", "mime_type": "image/png", "base64": base64.b64encode(PNG).decode()}
    shot = tool("shot", description="Shoots.")(lambda: [{"type": "text", "text": "taken"}, image])
    broken = tool("broken", description="Fails.")(lambda: {}["id"])
    model = Model(turns=["await tools.shot() + await tools.broken().catch(e => e.message)"])
    message = invoke(create_agent(model, [shot, broken], middleware=[CodeMode()]), GO)["messages"][-2]
    assert message.content == [{"type": "text", "text": "takenKeyError: 'id'"}, image]


@after_model
def guard(state, runtime): ...


@wrap_model_call
def read_reply(request, handler):
    return without_payments(handler(request))


def without_payments(response):
    response.result[0].tool_calls = [call for call in response.result[0].tool_calls if call["name"] != "pay"]
    return response


class ReadReply(AgentMiddleware):
    async def awrap_model_call(self, request, handler):
        async def ask():
            return await handler(request)

        return without_payments(await ask())


@pytest.mark.parametrize(
    ("middleware", "message"),
    [
        ([CodeMode(), HumanInTheLoopMiddleware({"pay": True})], 'interrupt_mode="per_call"'),
        ([HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call"), CodeMode()], "list CodeMode before"),
        ([CodeMode(), ToolCallLimitMiddleware(tool_name="pay", run_limit=1)], "would pass it unchecked"),
        ([CodeMode(), HumanInTheLoopMiddleware({"exec": True}, interrupt_mode="per_call")], "name the tools"),
        ([CodeMode(), guard], r"unaffected=\['guard'\]"),
        ([CodeMode(), read_reply], r"wrap_model_call hook of read_reply"),
        ([ReadReply(), CodeMode()], r"wrap_model_call hook of ReadReply"),
    ],
)
def test_a_set_up_that_would_bypass_a_check_is_refused(middleware, message):
    with pytest.raises(ValueError, match=message):
        create_agent(Model(turns=[]), [], middleware=middleware)


def test_a_hook_that_checks_nothing_can_be_named():
    prompt = dynamic_prompt(lambda request: "Be brief.")
    middleware = [CodeMode(unaffected=["guard", "read_reply"]), guard, read_reply, prompt, ModelRetryMiddleware()]
    agent = create_agent(Model(turns=["1"]), [], middleware=middleware)
    assert answer(agent.invoke(GO)) == "1"


def test_messages_that_a_tool_adds_follow_the_scripts_result(invoke):
    def note(runtime: ToolRuntime) -> Command:
        """Notes."""
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id), ("user", "see")]})

    model = Model(turns=["(await Promise.all([tools.note(), tools.note()])).join()"])
    assert answer(invoke(create_agent(model, [note], middleware=[CodeMode()]), GO)) == "noted,noted|see|see"


def test_a_pause_outlasts_a_structured_response_in_the_same_turn():
    class Total(BaseModel):
        cents: int

    ask = tool("ask", description="Asks.")(lambda: interrupt("sure?"))
    model, output = Model(turns=[["await tools.ask()", ("Total", {"cents": 1})]]), ToolStrategy(Total)
    agent = create_agent(model, [ask], middleware=[CodeMode()], response_format=output, checkpointer=InMemorySaver())
    assert agent.invoke(GO, THREAD)["__interrupt__"][0].value == "sure?"
    assert answer(agent.invoke(Command(resume="yes"), THREAD)) == "yes"


@pytest.mark.parametrize(
    ("value", "printed"), [([{"type": "text", "text": "a", "id": 1}], '"id":1'), ({"n": float("nan")}, "['n'] is nan")]
)
def test_a_result_never_changes_silently(value, printed):
    get = tool("get", description="Gets.")(lambda: value)
    assert printed in answer(
        create_agent(Model(turns=["await tools.get()"]), [get], middleware=[CodeMode()]).invoke(GO)
    )


def test_a_hidden_tool_cannot_be_called_by_name():
    get = tool("get", description="Gets.")(lambda: pytest.fail("it ran"))
    middleware = [CodeMode(traits={"get": {"exposure": "hidden"}})]
    assert "no tool named" in answer(create_agent(Model(turns=[("get", {})]), [get], middleware=middleware).invoke(GO))


async def test_a_cancelled_script_is_not_run_again():
    started = asyncio.Event()

    async def slow() -> None:
        """Waits."""
        assert not started.is_set()
        started.set()
        await asyncio.Event().wait()

    agent = create_agent(
        Model(turns=["await tools.slow()"]), [slow], middleware=[CodeMode()], checkpointer=InMemorySaver()
    )
    run = asyncio.create_task(agent.ainvoke(GO, THREAD))
    await started.wait()
    run.cancel()
    await asyncio.wait([run])
    assert "was not run again" in answer(await agent.ainvoke(None, THREAD))


def test_a_pause_has_what_the_turns_other_scripts_stored():
    turns = [["await tools.pay({cents: 1})", "await new Promise(r => setTimeout(r, 100)); store('k', 1)"], "load('k')"]
    saver = InMemorySaver()
    shop([], *turns, checkpointer=saver).invoke(GO, THREAD)
    assert answer(shop([], *turns, checkpointer=saver).invoke(APPROVE, THREAD)) == "1"


def test_a_huge_integer_from_the_model_does_not_end_the_agents_run(invoke):
    model = Model(turns=[("exec", {"source": "inputs.n", "inputs": {"n": 10**30}})])
    assert answer(invoke(create_agent(model, [], middleware=[CodeMode()]), GO)) == "1e+30"
