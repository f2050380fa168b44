import asyncio
import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each async test on a loop of its own, and fails one that hangs."""
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
        asyncio.run(asyncio.wait_for(pyfuncitem.obj(**arguments), 60))
        return True
    return None


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new process, which can import the test modules, and gives what it printed."""

    def run(program, *args):
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        done = subprocess.run(
            [sys.executable, "-B", "-c", textwrap.dedent(program), *args],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
