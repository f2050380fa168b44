"""A script that pauses for approval in a LangChain agent. Name a model to use it in place of the scripted one."""

import sys
from typing import Any, Self

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from toolscript.langchain import CodeMode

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


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if messages[-1].type == "tool":
            reply = AIMessage(f"I {messages[-1].text}.")
        else:
            reply = AIMessage("", tool_calls=[{"name": "exec", "args": {"source": SCRIPT}, "id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


middleware: list[AgentMiddleware[Any, Any]] = [
    CodeMode(),
    HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call"),
]
model = sys.argv[1] if sys.argv[1:] else Scripted()
agent = create_agent(model, [price, pay], middleware=middleware, checkpointer=InMemorySaver())

thread: RunnableConfig = {"configurable": {"thread_id": "1"}}
result = agent.invoke({"messages": [{"role": "user", "content": "Buy tea and cake."}]}, thread)
while interrupts := result.get("__interrupt__"):
    for asked in interrupts:
        print("approving", asked.value["name"], asked.value["args"])
    result = agent.invoke(Command(resume={asked.id: {"type": "approve"} for asked in interrupts}), thread)
print(result["messages"][-1].text)
