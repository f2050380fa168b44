"""An agent and its workflow in one module, which Temporal's sandbox imports again for each run."""

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, Tool, ToolCallPart
from pydantic_ai.durable_exec.temporal import PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.function import FunctionModel
from temporalio import workflow
from toolscript.pydantic_ai import CodeMode

SCRIPTS = [
    "store('k', 7)",
    """const [a, b] = await Promise.all([tools.price(), tools.price()]);
    await new Promise(done => setTimeout(done, 1000));
    store('paid', await tools.pay({cents: a + b}))""",
    "await tools.finish({text: `${load('paid')} after ${load('k')}`}); await tools.price()",
]

log = []


async def reply(messages, info):
    turn = sum(isinstance(message, ModelResponse) for message in messages)
    return ModelResponse([ToolCallPart("exec", {"source": SCRIPTS[turn]}, f"call_{turn}")])


async def price() -> int:
    log.append("price")
    return 550


async def pay(cents: int) -> str:
    log.append(f"pay {cents}")
    return "paid"


async def finish(text: str) -> str:
    log.append("finish")
    return text


async def flaky() -> None:
    log.append("flaky")
    raise ConnectionError("lost")


async def dump() -> str:
    log.append("dump")
    return "x" * 3_000_000


async def ask_once(messages, info):
    if len(messages) > 1:
        return ModelResponse([TextPart(messages[-1].parts[0].content)])
    source = "[await tools.flaky().catch(e => e.message), await tools.dump().catch(e => e.kind)]"
    return ModelResponse([ToolCallPart("exec", {"source": source})])


unlucky = Agent(
    FunctionModel(ask_once), name="unlucky", tools=[flaky, dump], capabilities=[CodeMode(), TemporalDurability()]
)


def shop(name, **options):
    return Agent(
        FunctionModel(reply),
        name=name,
        tools=[price, Tool(pay, requires_approval=True), finish],
        capabilities=[CodeMode(traits={"finish": {"terminal": True}}, **options), TemporalDurability()],
        output_type=[str, DeferredToolRequests],
    )


agent, limited = shop("shop"), shop("limited", limits={"calls": 5})


@workflow.defn
class Chat(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [agent]

    def __init__(self):
        self.waiting, self.is_approved = [], False

    @workflow.run
    async def run(self) -> str:
        paused = await agent.run("go")
        self.waiting = paused.output.approvals
        await workflow.wait_condition(lambda: self.is_approved)
        results = paused.output.build_results(approve_all=True)
        return (await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)).output

    @workflow.query
    def asked(self) -> list[str]:
        return [f"{call.tool_name} {call.args}" for call in self.waiting]

    @workflow.signal
    def approve(self) -> None:
        self.is_approved = True


@workflow.defn
class Misplaced(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [limited]

    @workflow.run
    async def run(self) -> str:
        return (await limited.run("go")).output


@workflow.defn
class Unlucky(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [unlucky]

    @workflow.run
    async def run(self) -> str:
        return (await unlucky.run("go")).output
