"""The example, and the programs in the manual."""

import os
import re

from test_manual import PACKAGE


def test_the_example_pauses_and_pays(python):
    printed = python((PACKAGE / "examples/with_temporal.py").read_text())
    assert printed == "approving pay {'cents': 550}\npaid 550 cents"


def test_the_manuals_program_prints_what_it_shows(python):
    manual = (PACKAGE.parents[1] / "docs/temporal.md").read_text()
    [(program, printed)] = re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", manual)
    assert python(program.replace("127.0.0.1:7233", os.environ["TEMPORAL_ADDRESS"])) == printed.strip()
