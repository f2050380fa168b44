"""It behaves as Python should."""

import asyncio
import contextvars
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from toolscript import Runtime, current_call

user = contextvars.ContextVar("user")


async def add(a: int, b: int) -> int:
    await asyncio.sleep(0)
    return a + b


async def test_each_tool_has_its_callers_context_and_changes_no_others():
    async def rename() -> str:
        before = user.get()
        user.set("changed")
        return before

    def blocking() -> str:
        return user.get()

    runtime = Runtime([rename, blocking])

    async def as_user(name):
        user.set(name)
        report = await runtime.session().exec(
            "[await tools.rename(), await tools.rename(), await tools.blocking()].join()"
        )
        return report.text, user.get()

    assert await asyncio.gather(as_user("a"), as_user("b")) == [("a,a,a", "a"), ("b,b,b", "b")]


async def test_a_tools_span_is_a_child_of_the_callers():
    tracer, parents = TracerProvider().get_tracer("test"), []

    async def traced() -> None:
        with tracer.start_as_current_span("tool") as span:
            await asyncio.sleep(0.001)
            parents.append(span.parent.span_id)

    with tracer.start_as_current_span("turn") as turn:
        await Runtime([traced]).session().exec("await Promise.all([tools.traced(), tools.traced()])")
    assert parents == [turn.get_span_context().span_id] * 2


async def test_a_tools_own_timeout_cancels_only_that_tool():
    async def impatient() -> str:
        try:
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        except TimeoutError:
            return "gave up"

    script = "(await Promise.all([tools.impatient(), tools.add({a: 1, b: 2})])).join() + await tools.add({a: 2, b: 2})"
    assert (await Runtime([impatient, add]).session().exec(script)).text == "gave up,34"


async def test_cancelling_the_task_cancels_the_run_and_its_tools():
    started, log = asyncio.Event(), []

    async def slow() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            log.append("cleaned up")

    def after() -> None:
        log.append("after")

    session = Runtime([slow, after]).session()
    run = asyncio.create_task(session.exec("try { await tools.slow() } finally { await tools.after() }"))
    await started.wait()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert log == ["cleaned up"]
    assert (await session.exec("1")).text == "1"


async def test_a_busy_script_leaves_the_loop_free_and_can_be_cancelled():
    session = Runtime(limits={"cpu_ms": 600_000, "workers": 1}).session()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(session.exec("for (;;);"), 0.1)
    assert (await session.exec("1")).text == "1"


async def test_a_blocking_function_can_see_that_it_is_cancelled():
    log = []

    def poll() -> None:
        log.append("started")
        while not current_call().is_cancelled:
            time.sleep(0.001)
        log.append("stopped")

    run = asyncio.create_task(Runtime([poll], limits={"grace_ms": 30_000}).session().exec("await tools.poll()"))
    while not log:
        await asyncio.sleep(0.001)
    run.cancel()
    await asyncio.wait([run])
    assert log == ["started", "stopped"]


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize("rest", ["for (;;);", "await tools.hang()"])
def test_ctrl_c_stops_exec_sync(python, rest, in_a_loop):
    program = """
        import asyncio, os, signal, sys, threading
        from toolscript import Runtime
        # A job in the background of a shell script inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def press(): threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        async def hang(): await asyncio.Event().wait()
        session = Runtime([press, hang], limits={"cpu_ms": 600_000}).session()
        def cell():
            try:
                session.exec_sync("await tools.press();" + sys.argv[1])
            except KeyboardInterrupt:
                print(session.exec_sync("'stopped'").text)
        async def notebook(): cell()
        asyncio.new_event_loop().run_until_complete(notebook()) if sys.argv[2] == "True" else cell()
    """
    assert python(program, rest, str(in_a_loop)) == "stopped"


def test_threads_share_a_session():
    session = Runtime([add]).session()
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda n: session.exec_sync(f"await tools.add({{a: {n}, b: 1}})").text, range(200))
    assert list(texts) == [str(n + 1) for n in range(200)]


async def test_exec_sync_works_in_a_running_loop():
    assert Runtime([add]).session().exec_sync("await tools.add({a: 1, b: 2})").text == "3"


def test_a_forked_child_and_its_parent_both_go_on(python):
    program = """
        import os, sys, warnings
        from toolscript import Runtime
        warnings.simplefilter("ignore", DeprecationWarning)
        def pid() -> int: return os.getpid()
        session = Runtime([pid]).session()
        script = "await new Promise(r => setTimeout(r, 5)); load('n') + await tools.pid()"
        session.exec_sync("store('n', 1); await new Promise(r => setTimeout(r, 5)); await tools.pid()")
        for uses_it in (True, False):
            if os.fork() == 0:
                sys.exit(uses_it and session.exec_sync(script).text != str(os.getpid() + 1))
            print(os.wait()[1], session.exec_sync(script).text == str(os.getpid() + 1), flush=True)
    """
    assert python(program) == "0 True\n0 True"


def test_the_interpreter_exits_with_runs_alive_and_leaves_no_worker(python):
    program = """
        import glob, threading, time
        from toolscript import Runtime
        started = threading.Semaphore(0)
        def block(): started.release(); time.sleep(600)
        def mark(): started.release()
        session = Runtime([block, mark], limits={"cpu_ms": 600_000, "workers": 2}, embedder=lambda texts: []).session()
        for script in ("await tools.block()", "await tools.mark(); for (;;);"):
            threading.Thread(target=session.exec_sync, args=(script,), daemon=True).start()
            started.acquire()
        print(*(open(path).read() for path in glob.glob("/proc/self/task/*/children")))
    """
    workers = python(program).split()
    assert workers or sys.platform != "linux"

    def is_alive(worker):
        try:
            return " Z " not in Path(f"/proc/{worker}/stat").read_text()
        except OSError:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_the_worker_is_confined(python):
    program = """
        import glob
        from toolscript import Runtime
        runtime = Runtime()
        runtime.session().exec_sync("1")
        for worker in " ".join(open(path).read() for path in glob.glob("/proc/self/task/*/children")).split():
            print(open(f"/proc/{worker}/status").read())
    """
    assert "Seccomp:\t2" in python(program)


def test_the_package_has_the_command():
    command = Path(sys.executable).with_name("toolscript")
    assert subprocess.run([command, "run", "-"], input=b"6 * 7", capture_output=True, check=True).stdout == b"42\n"


async def test_tasks_that_wait_for_events_together_get_them_in_order_and_leave_the_loop_idle():
    session = Runtime().session()
    events = session.events()
    waiters = asyncio.gather(anext(events), anext(events))
    before = time.thread_time()
    await asyncio.sleep(0.3)
    assert time.thread_time() - before < 0.05
    await session.exec("text('first'); text('second')")
    assert [event.text for event in await waiters] == ["first", "second"]


def test_a_loop_that_cannot_watch_a_socket_is_woken_too(request):
    # It must not end the wait for a wake-up.
    socket.setdefaulttimeout(0.005)
    request.addfinalizer(lambda: socket.setdefaulttimeout(None))

    class AsOnWindows(asyncio.SelectorEventLoop):
        def add_reader(self, *_):
            raise NotImplementedError

    session = Runtime([add]).session()
    script = "await new Promise(r => setTimeout(r, 20)); await tools.add({a: 40, b: 2})"
    with asyncio.Runner(loop_factory=AsOnWindows) as runner:
        assert [runner.run(asyncio.wait_for(session.exec(script), 10)).text for _ in range(2)] == ["42", "42"]


def test_threads_need_no_worker_program(monkeypatch):
    monkeypatch.setattr("toolscript._runtime.PROGRAM", "/no/such/program")
    assert 'the isolation "thread"' in Runtime().session().exec_sync("6 * 7").text
    assert Runtime(isolation="thread").session().exec_sync("6 * 7").text == "42"
    with pytest.raises(ValueError, match="isolation"):
        Runtime(isolation="none")
