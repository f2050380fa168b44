"""How the Windows build starts and ends processes, under Wine."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

PROGRAM = os.environ["WINDOWS_TOOLSCRIPT"]
PYTHON = os.environ["WINDOWS_PYTHON"]


def processes(word):
    """The ids of the processes with `word` in their command line."""
    found = subprocess.run(["pgrep", "-f", word], capture_output=True, text=True, check=False)
    return set(found.stdout.split())


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in 30 s"
        time.sleep(0.1)


def run(*args):
    return subprocess.run(["wine", PROGRAM, *args], capture_output=True, text=True, check=False, timeout=120).stdout


class Processes(unittest.TestCase):
    def test_a_script_calls_tools(self):
        self.assertEqual(
            run("run", "-e", "await tools.glob({pattern: 'tests/wine/*.c'})"), '["tests/wine/process_prng.c"]\n'
        )

    def test_a_cmd_file_is_found_and_what_it_starts_ends_with_the_gateway(self):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            marker = f"left-behind-{os.getpid()}"
            (folder / "none.json").write_text('{"mcpServers": {}}')
            sleep = f"open(r'Z:{folder}/began', 'w'); import time; time.sleep(600)"
            (folder / "sleep.py").write_text(sleep)
            (folder / "server.cmd").write_text(
                f'@start /b "" "Z:{PYTHON}" "Z:{folder}/sleep.py" {marker} >nul\r\n'
                f'@"Z:{PROGRAM}" serve --config "Z:{folder}/none.json"\r\n'
            )
            server = {"command": "server", "env": {"PATH": f"Z:{folder}"}, "approval": "allow"}
            (folder / "servers.json").write_text(json.dumps({"mcpServers": {"inner": server}}))
            script = (
                "await new Promise(r => setTimeout(r, 3000)); (await tools.mcp__inner__exec({source: '6 * 7'})).output"
            )
            self.assertEqual(run("run", "--config", f"Z:{folder}/servers.json", "-e", script), "42\n")
            self.assertTrue((folder / "began").exists())
            eventually(lambda: not processes(marker))

    def test_a_busy_worker_ends_with_its_host(self):
        others = processes("toolscript.exe")
        script = "text('busy'); new Array(2 ** 32 - 1).join('')"
        with subprocess.Popen(["wine", PROGRAM, "run", "-e", script], stdout=subprocess.PIPE) as host:
            host.stdout.readline()
            self.assertEqual(len(processes("toolscript.exe") - others), 2)
            host.kill()
        eventually(lambda: processes("toolscript.exe") <= others)


unittest.main()
