"""The examples, and the programs in the manual."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]
MANUAL = (PACKAGE.parents[1] / "docs/python.md").read_text()


@pytest.mark.parametrize("name", ["with_pydantic_ai", "with_langchain"])
def test_an_example_pauses_and_pays(python, name):
    printed = python((PACKAGE / f"examples/{name}.py").read_text())
    assert printed == "approving pay {'cents': 550}\nI paid 550 cents."


@pytest.mark.parametrize(("program", "printed"), re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", MANUAL))
def test_a_program_in_the_manual_prints_what_it_shows(python, program, printed):
    assert python(program) == printed.strip()
