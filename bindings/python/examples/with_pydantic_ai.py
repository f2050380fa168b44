"""A script that pauses for approval in a Pydantic AI agent. Name a model to use it in place of the scripted one."""

import sys

from pydantic_ai import Agent, DeferredToolRequests, ModelMessage, ModelResponse, TextPart, Tool, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from toolscript.pydantic_ai import CodeMode

SCRIPT = """
const prices = await Promise.all(["tea", "cake"].map((item) => tools.price({ item })));
await tools.pay({ cents: prices[0] + prices[1] })
"""


def price(item: str) -> int:
    """The price of an item, in cents."""
    return {"tea": 250, "cake": 300}[item]


def pay(cents: int) -> str:
    """Pays the shop."""
    return f"paid {cents} cents"


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if last.part_kind == "tool-return":
        return ModelResponse([TextPart(f"I {last.content}.")])
    return ModelResponse([ToolCallPart("exec", {"source": SCRIPT})])


agent = Agent[None, str | DeferredToolRequests](
    sys.argv[1] if sys.argv[1:] else FunctionModel(scripted),
    tools=[price, Tool(pay, requires_approval=True)],
    capabilities=[CodeMode()],
    output_type=[str, DeferredToolRequests],
)

result = agent.run_sync("Buy tea and cake.")
while isinstance(result.output, DeferredToolRequests):
    for call in result.output.approvals:
        print("approving", call.tool_name, call.args)
    approvals = result.output.build_results(approve_all=True)
    result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=approvals)
print(result.output)
