"""Functions as tools, and the values that cross."""

import asyncio
import datetime
import decimal
import enum
import functools
import socket
import sys
import threading
import traceback
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field
from toolscript import Runtime, Tool, ToolError


async def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first one.
    """
    return a + b


@dataclass
class Point:
    x: int
    y: int


class Colour(enum.Enum):
    RED = "red"


class Order(BaseModel):
    id: int
    due: datetime.date
    colour: Colour
    extra: dict[str, Any] = {}


def description(runtime):
    return runtime.session().definitions()[0]["description"]


def giving(value):
    return Runtime([Tool(lambda: value, name="get")]).session()


async def test_a_signature_comes_from_the_hints_and_the_docstring():
    runtime = Runtime([add])
    for part in ["Add two numbers.", "The first one.", "a: number", "b?: number", "Promise<number>"]:
        assert part in description(runtime)
    assert (await runtime.session().exec("await tools.add({a: 40, b: 2})")).text == "42"
    assert (await runtime.session().exec("await tools.add({a: 40})")).text == "41"


async def test_arguments_arrive_as_their_declared_types():
    seen = []

    def place(order: Order, at: Point, /, *, tags: set[str]) -> Point:
        seen.extend([order, at, tags])
        return Point(at.y, at.x)

    script = 'await tools.place({order: {id: 1, due: "2027-01-02", colour: "red"}, at: {x: 1, y: 2}, tags: ["a"]})'
    assert (await Runtime([place]).session().exec(script)).text == '{"x":2,"y":1}'
    assert seen == [Order(id=1, due=datetime.date(2027, 1, 2), colour=Colour.RED), Point(1, 2), {"a"}]


@pytest.mark.parametrize("args", ['{n: 0, day: "2027-01-02"}', '{n: 1, day: "tomorrow"}'])
async def test_invalid_arguments_never_reach_the_function(args):
    def book(n: Annotated[int, Field(gt=0)], day: datetime.date):
        pytest.fail("it ran")

    report = await Runtime([book]).session().exec(f"await tools.book({args}).catch(e => e.kind)")
    assert report.text == "invalid_arguments"


async def test_what_a_partial_has_bound_is_not_the_models_to_change():
    def read(path: str, root: str) -> str:
        return f"{root}/{path}"

    session = Runtime([functools.partial(read, root="safe")]).session()
    assert (await session.exec('await tools.read({path: "a"})')).text == "safe/a"
    assert (await session.exec('await tools.read({path: "a", root: "/"})')).is_error


async def test_a_tool_from_a_json_schema():
    schema = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
    session = Runtime([Tool.from_schema("find", "Find.", schema, lambda args: [args["q"]])]).session()
    assert (await session.exec('await tools.find({q: "x"})')).text == '["x"]'
    assert "invalid_arguments" in (await session.exec("await tools.find(JSON.parse('{}')).catch(e => e.kind)")).text


@pytest.mark.parametrize("number", [2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1])
async def test_a_64_bit_integer_goes_there_and_back(number):
    seen = []

    def put(id: int):
        seen.append(id)

    runtime = Runtime([Tool(lambda: {"id": number}, name="get"), put])
    report = await runtime.session().exec("await tools.put(await tools.get())")
    assert seen == [number], report.text


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        (decimal.Decimal("1.10"), '"1.10"'),
        (datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC), '"2027-01-02T00:00:00Z"'),
        (uuid.UUID(int=0), '"00000000-0000-0000-0000-000000000000"'),
        ({1: (Colour.RED, None)}, '{"1":["red",null]}'),
        ("é\U0001f600\0", '"é\U0001f600\\u0000"'),
    ],
)
async def test_common_values_cross(value, printed):
    assert (await giving(value).exec("JSON.stringify(await tools.get())")).text == printed


def cycle():
    items = []
    items.append(items)
    return items


class Loose(BaseModel):
    data: Any


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({"rows": [1, float("nan")]}, "result['rows'][1] is nan"),
        (Loose(data={"a": [float("inf")]}), "result['data']['a'][0] is inf"),
        (Point(Loose(data=float("nan")), 1), "result['x']['data'] is nan"),
        ({"n": 2**64}, "result['n'] is an integer of over 64 bits"),
        ([threading.Lock()], "result[0] is a value with no JSON form"),
        ({1: "a", "1": "b"}, "two keys that are the same"),
        (Loose(data=[{1: "a", "1": "b"}]), "two keys that are the same"),
        (Loose(data={float("nan")}), "is nan"),
        (cycle(), "a cycle"),
        (b"\xff\x00", "result is a value with no JSON form"),
    ],
)
async def test_a_value_that_cannot_cross_is_named(value, named):
    report = await giving(value).exec("await tools.get()")
    assert named in report.error.message
    assert report.calls[0].status == "unknown"


def test_a_function_without_a_schema_is_named():
    def send(connection: socket.socket): ...

    def spread(*parts: int): ...

    for function in (send, spread):
        with pytest.raises(TypeError, match=f"tool '{function.__name__}': its schema cannot be made"):
            Runtime([function])
    with pytest.raises(TypeError, match="has no name"):
        Runtime([lambda: 1])
    with pytest.raises(TypeError, match="'readonly' is not one of"):
        Tool(add, readonly=True)
    with pytest.raises(ValueError, match="another tool has that name"):
        Runtime([add, add])


async def test_an_exception_is_a_tool_error_and_keeps_its_traceback():
    def divide():
        return 1 / 0

    report = await Runtime([divide]).session().exec("await tools.divide().catch(e => `${e.name} ${e.message}`)")
    assert report.text.startswith("ToolError") and "ZeroDivisionError: division by zero" in report.text
    assert "return 1 / 0" in "".join(traceback.format_exception(report.exceptions[report.calls[0].id]))


async def test_a_tool_error_carries_its_data():
    async def pay():
        raise ToolError("no funds", data={"balance": 3})

    assert (await Runtime([pay]).session().exec("await tools.pay().catch(e => e.data.balance)")).text == "3"


async def test_blocking_functions_run_together_and_leave_the_loop_free():
    together = threading.Barrier(21, timeout=30)

    def block() -> None:
        together.wait()

    script = "(await Promise.all(Array.from({length: 20}, () => tools.block()))).length"
    run = asyncio.create_task(Runtime([block], limits={"concurrency": 20}).session().exec(script))
    while together.n_waiting < 20:
        await asyncio.sleep(0.005)
    together.wait()
    assert (await run).text == "20"


async def test_a_bound_keyword_stays_bound_beside_other_keywords():
    def query(sql: str, user: str, **options) -> str:
        return f"{user} {options}"

    session = Runtime([functools.partial(query, user="guest")]).session()
    assert (await session.exec("await tools.query({sql: '', limit: 1})")).text == "guest {'limit': 1}"
    assert "args.user: it cannot be set" in (await session.exec("await tools.query({sql: '', user: 'root'})")).text


class Paging(TypedDict):
    size: int
    cursor: NotRequired[str]


async def test_generators_and_unpacked_keywords():
    def page(**paging: Unpack[Paging]) -> Iterator[Paging]:
        assert threading.current_thread() is not threading.main_thread()
        yield paging

    async def count():
        yield 1

    report = await Runtime([page, count]).session().exec("[await tools.page({size: 2}), await tools.count()]")
    assert report.text == '[[{"size":2}],[1]]'


def test_a_tool_that_exits_fails_only_its_call():
    session = Runtime([Tool(lambda: sys.exit(2), name="parse")]).session()
    assert "SystemExit: 2" in session.exec_sync("await tools.parse()").text
    assert session.exec_sync("1").text == "1"


@pytest.mark.parametrize(("number", "text"), [(10**30, "1e+30"), (float("inf"), "RequestError")])
async def test_a_models_call_is_answered_whatever_number_it_has(number, text):
    session = Runtime().session()
    report = await session.call("exec", {"source": "inputs.n", "inputs": {"n": number}})
    assert report.text.startswith(text)
    with pytest.raises(TypeError, match=r"args\['inputs'\]\['n'\] is"):
        await session.exec("inputs.n", inputs={"n": number})
