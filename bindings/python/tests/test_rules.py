"""The three rules, and the rest of what a host has."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import pytest
from toolscript import Media, Output, Retained, Runtime, Tool, current_call, messages

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def logged(name, log, **traits):
    async def run():
        log.append(f"start {name}")
        await asyncio.sleep(0.01)
        log.append(f"end {name}")
        return name

    return Tool(run, name=name, description=f"Handles {name}.", **traits)


async def test_a_goal_proposal_is_a_barrier():
    log = []
    runtime = Runtime([logged(name, log) for name in ("a", "b", "update_goal", "c")])
    await runtime.session().exec("await Promise.all([tools.a(), tools.b(), tools.update_goal(), tools.c()])")
    assert log[:2] == ["start a", "start b"]
    assert log[4:] == ["start update_goal", "end update_goal", "start c", "end c"]


async def test_a_deferred_schema_is_loaded_by_search():
    session = Runtime([logged("invoices", [], deferred=True)]).session()
    assert "Handles invoices" not in json.dumps(session.definitions())
    assert "Handles invoices" in (await session.call("tool_search", '{"query": "invoices"}')).text
    assert (await session.call("exec", {"source": "await tools.invoices()"})).text == "invoices"


async def test_no_script_can_catch_a_terminal_proposal():
    log = []
    session = Runtime([logged("finish", log, terminal=True), logged("after", log)]).session()
    report = await session.exec("try { await tools.finish() } finally { await tools.after() }")
    assert (report.terminates_turn, report.ending, log) == (True, "terminated", ["start finish", "end finish"])


async def test_scopes_only_narrow():
    runtime = Runtime([logged(name, []) for name in ("fs_read", "fs_write", "net")])
    names = "ALL_TOOLS.map(tool => tool.name).filter(name => name != 'tool_search').sort().join()"
    session = runtime.session(allow=["fs_*"], tools=[logged("own", []), Tool(lambda: "replaced", name="fs_read")])
    assert (await session.exec(names)).text == "fs_read,fs_write,own"
    child = session.child(allow=["fs_*", "net", "own"], deny="fs_write")
    assert (await child.exec(names)).text == "fs_read"
    assert (await child.exec("await tools.fs_read()")).text == "replaced"


async def test_a_barrier_can_run_a_sub_agents_script():
    async def delegate() -> str:
        return (await session.child().exec("await tools.leaf()")).text

    session = Runtime([Tool(delegate, barrier=True), logged("leaf", [], barrier=True)]).session()
    assert (await session.exec("await tools.delegate()")).text == "leaf"


async def test_tools_can_be_replaced():
    runtime = Runtime([logged("old", [])])
    session = runtime.session()
    runtime.set_tools([logged("new", [])])
    assert (await session.exec("await tools.new()")).text == "new"
    assert (await session.exec("await tools.old()")).is_error


async def test_events_come_while_the_run_goes_on():
    seen = asyncio.Event()

    async def work() -> None:
        current_call().progress("halfway")
        await seen.wait()

    session = Runtime([work]).session()
    events = session.events()
    run = asyncio.create_task(session.exec("text('hello'); await tools.work()", id="call_1"))
    heard = []
    async for event in events:
        heard.append((event.kind, event.text))
        assert event.parent_id == "call_1"
        if event.kind == "call_progress":
            seen.set()
        if event.kind == "call_ended":
            break
    assert {("output", "hello"), ("call_started", None), ("call_progress", "halfway")} <= set(heard)
    assert not (await run).is_error


async def test_media_and_a_model_override_reach_the_host():
    def shot():
        return Output("taken", media=[Media("image/png", PNG)], model_override="vision")

    report = await Runtime([shot]).session().exec("await tools.shot()", id="call_1")
    assert (report.media, report.model_override) == ([Media("image/png", PNG)], "vision")
    [result] = messages("anthropic", [report])[0]["content"]
    assert (result["tool_use_id"], result["content"][-1]["type"]) == ("call_1", "image")


async def test_retained_output_reaches_the_model_unprinted():
    report = await Runtime([logged("guide", [], retained=True)]).session().exec("await tools.guide(); undefined")
    assert Retained.read(report.text) == report.retained == [Retained("guide", {}, "guide")]


async def test_a_limit_is_named():
    report = await Runtime(limits={"cpu_ms": 50}).session().exec("for (;;);")
    assert (report.error.kind, report.error.limit) == ("limit", "cpu_ms")
    with pytest.raises(ValueError, match="'cpu' is not one of"):
        Runtime(limits={"cpu": 1})


async def test_the_store_inputs_and_reuse():
    log = []
    runtime = Runtime([logged("write", log)])
    first = runtime.session()
    failed = await first.exec("store('n', inputs.n); await tools.write(); null.x", inputs={"n": 2**63})
    assert (await first.exec("await tools.write()", reuse=failed.run_id)).text.startswith("write")
    assert log == ["start write", "end write"]
    await first.exec("store('n', inputs.n)", inputs={"n": 2**63})
    second = runtime.session()
    second.import_store(first.export_store())
    assert (await second.exec("String(load('n'))")).text == str(2**63)


async def test_the_check_runs_nothing():
    log = []
    [mistake] = await Runtime([logged("write", log)]).session().check("await tools.write();\nawait tools.wirte()")
    assert (mistake.line, log) == (2, [])


@pytest.mark.parametrize(
    ("provider", "key"),
    [
        ("anthropic", "input_schema"),
        ("openai", "function"),
        ("openai-responses", "parameters"),
        ("gemini", "functionDeclarations"),
    ],
)
def test_each_provider_gets_its_shape(provider, key):
    assert key in Runtime().session().definitions(provider)[0]


async def test_an_embedder_finds_a_tool_by_meaning():
    def embed(texts):
        return [[1.0, 0.0] if "automobile" in text or "car" in text else [0.0, 1.0] for text in texts]

    tools = [logged(name, [], deferred=True) for name in ("weather", "automobile")]
    by_words = await Runtime(tools).session().call("tool_search", {"query": "car", "limit": 1})
    assert "automobile" not in by_words.text
    report = await Runtime(tools, embedder=embed).session().call("tool_search", {"query": "car", "limit": 1})
    assert "Handles automobile" in report.text


async def test_mcp_servers_come_from_a_configuration_file(tmp_path):
    config = tmp_path / "mcp.json"
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("echo_server.py"))]}
    config.write_text(json.dumps({"mcpServers": {"demo": server, "gone": {"command": "no-such-program"}}}))
    with Runtime([logged("own", [])], mcp=config) as runtime:
        script = "await tools.mcp__demo__echo({text: await tools.own()})"
        assert (await runtime.session(approve=lambda call: True).exec(script)).text == "own"
        assert "no-such-program" in "".join(runtime.problems)
    assert (await runtime.session().exec("1")).is_error
    with pytest.raises(ValueError, match=r"missing\.json"):
        Runtime(mcp=tmp_path / "missing.json")
