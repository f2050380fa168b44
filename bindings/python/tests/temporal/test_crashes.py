"""Two worker processes and 50 scripts, with SIGKILL in mid-call, in mid-script and while approvals wait."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from harness import Queue, connect, eventually

SCRIPTS = 50
SOURCE = """
    const stamp = crypto.randomUUID();
    text(stamp);
    let n = await tools.read({n: inputs.n});
    const [saved, sent] = await Promise.all([tools.save({n}), tools.send({n}).catch(error => error.message)]);
    n = await tools.think({n: saved});
    // The first few scripts keep their workers busy for long enough to be killed there.
    if (inputs.n < 4) for (let i = 0; i < 1e8; i++);
    n = await tools.pay({n});
    text(JSON.stringify({stamp, n, sent}));
    try { await tools.finish({n}) } finally { await tools.after({n}) }
"""


class Workers:
    def __init__(self, queue, folder):
        self.command = [sys.executable, "-B", str(Path(__file__).with_name("crash_worker.py")), queue.name, str(folder)]
        self.live = [subprocess.Popen(self.command) for _ in range(2)]

    def replace(self, pid):
        [victim] = [process for process in self.live if process.pid == pid]
        victim.kill()
        victim.wait()
        self.live.remove(victim)
        self.live.append(subprocess.Popen(self.command))

    def with_a_busy_script(self):
        """The id of one with a descendant that is running, and has used a quarter of a second."""
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent, *others = stat.read_text().rpartition(")")[2].split()
                while int(parent) > 1 and state == "R" and int(others[9]) > 25:
                    if int(parent) in [process.pid for process in self.live]:
                        return int(parent)
                    parent = Path(f"/proc/{parent}/stat").read_text().rpartition(")")[2].split()[1]
        return None

    def stop(self):
        for process in self.live:
            process.kill()
            process.wait()


def test_scripts_outlive_their_workers(tmp_path):
    async def run():
        queue = Queue(await connect())
        workers = Workers(queue, tmp_path)
        try:
            await asyncio.wait_for(kill_and_check(queue, workers, tmp_path), 240)
        finally:
            workers.stop()

    asyncio.run(run())


async def kill_and_check(queue, workers, folder):
    def log(what, tool):
        lines = (line.split() for line in (folder / "log").read_text().splitlines())
        return [(id, int(pid)) for kind, name, id, pid in lines if (kind, name) == (what, tool)]

    for name in ("log", "save", "send", "think"):
        (folder / name).touch()
    task_timeout = timedelta(seconds=5)
    scripts = [await queue.start(SOURCE, inputs={"n": n}, task_timeout=task_timeout) for n in range(SCRIPTS)]

    await eventually(lambda: len(log("began", "save")) == len(log("began", "send")) == SCRIPTS)
    [(in_mid_call, _)] = Counter(pid for _, pid in log("began", "send")).most_common(1)
    workers.replace(in_mid_call)
    for name in ("save", "send"):
        (folder / name).unlink()

    await eventually(lambda: len(log("began", "think")) == SCRIPTS)
    (folder / "think").unlink()
    await eventually(lambda: len(log("ended", "think")) == SCRIPTS)
    await asyncio.gather(*(eventually(lambda s=script: has_no_call_under_way(s)) for script in scripts))
    workers.replace(await eventually(workers.with_a_busy_script))

    waiting = await asyncio.gather(*(eventually(script.waiting) for script in scripts))
    for process in list(workers.live):
        workers.replace(process.pid)
    await asyncio.gather(*(script.decide(call.id, True) for script, [call] in zip(scripts, waiting, strict=True)))
    reports = await asyncio.gather(*(script.report() for script in scripts))

    cut_off = {id for id, pid in log("began", "send") if pid == in_mid_call}
    for n, report in enumerate(reports):
        stamp, result = report.output.splitlines()
        [send] = [call for call in report.calls if call.tool == "send"]
        sent = "send was interrupted: its worker stopped" if send.id in cut_off else n + 2
        assert json.loads(result) == {"stamp": stamp, "n": n + 4, "sent": sent}
        assert (report.ending, send.status) == ("terminated", "unknown" if send.id in cut_off else "done")
        assert ("unknown" in report.text) == (send.id in cut_off)
    for tool in ("read", "save", "think", "pay", "finish"):
        assert sorted(Counter(id for id, _ in log("ended", tool)).values()) == [1] * SCRIPTS
    assert len(log("began", "send")) == SCRIPTS < len(log("began", "save")) and log("began", "after") == []


async def has_no_call_under_way(script):
    return not (await script.workflow.describe()).raw_description.pending_activities
