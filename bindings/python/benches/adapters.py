"""A whole agent run with a scripted model: each adapter beside its framework's own Code Mode."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

import pydantic_ai_harness
import toolscript.langchain
import toolscript.pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_quickjs import CodeInterpreterMiddleware
from monty import WORKLOADS, add
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import AgentInfo, FunctionModel
from timing import Job, medians, row, shown


def pydantic_ai_run(capability: AbstractCapability[None], name: str, args: dict[str, str]) -> Job:
    async def reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        last = messages[-1].parts[-1]
        return ModelResponse(
            [TextPart(str(last.content)) if isinstance(last, ToolReturnPart) else ToolCallPart(name, args)]
        )

    agent = Agent(FunctionModel(reply), tools=[add], capabilities=[capability])

    async def run() -> str:
        return (await agent.run("go")).output

    return run


class Scripted(BaseChatModel):
    call: dict[str, Any]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        reply = AIMessage(messages[-1].text) if messages[-1].type == "tool" else AIMessage("", tool_calls=[self.call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def langchain_run(middleware: Any, name: str, args: dict[str, str]) -> Job:
    agent = create_agent(Scripted(call={"name": name, "args": args, "id": "1"}), [add], middleware=[middleware])

    async def run() -> str:
        text: str = (await agent.ainvoke({"messages": [{"role": "user", "content": "go"}]}))["messages"][-1].text
        return text.removeprefix("<result>").removesuffix("</result>")

    return run


async def main() -> None:
    row("Workload", "Framework", "toolscript", "Its own", "Ratio")
    for workload in (workload for workload in WORKLOADS if not workload.pause):
        source = {"source": workload.javascript}
        monty = pydantic_ai_harness.CodeMode[None](max_tool_calls=10_000, resource_limits={"max_suspensions": 100_000})
        quickjs = CodeInterpreterMiddleware(ptc=["add"], max_ptc_calls=None, timeout=60)
        pairs = {
            "Pydantic AI": (
                pydantic_ai_run(toolscript.pydantic_ai.CodeMode(), "exec", source),
                pydantic_ai_run(monty, "run_code", {"code": workload.python}),
            ),
            "LangChain": (
                langchain_run(toolscript.langchain.CodeMode(), "exec", source),
                langchain_run(quickjs, "eval", {"code": workload.javascript}),
            ),
        }
        for framework, jobs in pairs.items():
            ours, theirs = (await medians({"ours": jobs[0], "theirs": jobs[1]}, workload.expected)).values()
            row(workload.name, framework, shown(ours), shown(theirs), f"{theirs / ours:.1f}×")


if __name__ == "__main__":
    asyncio.run(main())
