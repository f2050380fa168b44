"""The examples, and the programs in the manual."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]
REPOSITORY = PACKAGE.parents[1]
GUIDE = REPOSITORY / "docs/guide.md"
# Its program needs a server, so temporal/test_example.py runs it.
TEMPORAL = REPOSITORY / "docs/temporal.md"
PAGES = [REPOSITORY / "README.md", *sorted(set(REPOSITORY.glob("docs/*.md")) - {GUIDE, TEMPORAL})]

# The `model` that the manual describes, for each adapter: it sends one script, and repeats the result.
MODELS = {
    "toolscript.pydantic_ai": """
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

def reply(messages, _):
    last = messages[-1].parts[-1]
    if last.part_kind == "tool-return":
        return ModelResponse([TextPart(last.content)])
    return ModelResponse([ToolCallPart("exec", {"source": "await tools.add({a: 40, b: 2})"})])

model = FunctionModel(reply)
""",
    "toolscript.langchain": """
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        call = {"name": "exec", "args": {"source": "await tools.add({a: 40, b: 2})"}, "id": "1"}
        reply = AIMessage(messages[-1].text) if messages[-1].type == "tool" else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])

model = Scripted()
""",
}


def programs(page):
    """Each Python block of a page, with the output that is shown after it, or else an empty string."""
    return re.findall(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", ["with_pydantic_ai", "with_langchain"])
def test_an_example_pauses_and_pays(python, name):
    printed = python((PACKAGE / f"examples/{name}.py").read_text())
    assert printed == "approving pay {'cents': 550}\nI paid 550 cents."


@pytest.mark.parametrize(
    ("program", "shown"),
    [
        pytest.param(program, shown, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (program, shown) in enumerate(programs(page), 1)
    ],
)
def test_a_program_in_the_manual_prints_what_it_shows(python, program, shown):
    assert shown, "a program needs its output after it"
    prelude = "".join(model for adapter, model in MODELS.items() if adapter in program)
    assert python(prelude + program) == shown.strip()


def test_each_step_of_the_guide_adds_the_output_that_it_shows(python):
    steps = programs(GUIDE)
    printed = python('print("next step")\n'.join(program for program, _ in steps))
    assert f"{printed}\n".split("next step\n") == [shown for _, shown in steps]
