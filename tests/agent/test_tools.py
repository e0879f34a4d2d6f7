import asyncio
import contextvars
import datetime
import enum
import functools
import json
import socket
import sqlite3
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field

from support.agents import assert_valid_history, call, get_weather, scripted, told, types
from thinkact import Context, Image, Thread, Tool, ToolError, Toolset, UsageError, tool


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Item:
    title: str
    size: Size


class Customer(BaseModel):
    name: str
    born: datetime.date


def spec_of(function):
    agent = scripted("ok", tools=[function])
    agent.run("Hi")
    return agent.model.requests[0].tools[0]


def test_the_schema_comes_from_hints_and_the_docstring():
    def order(
        items: list[Item],
        context: Context[dict],
        speed: Literal["slow", "fast"] = "slow",
        count: Annotated[int, Field(gt=0, description="How many")] = 1,
    ):
        """Place an order.

        Args:
            items: What to buy.
        """

    spec = spec_of(order)
    item = {
        "type": "object",
        "properties": {
            "title": {"type": "string"},
            "size": {"type": "string", "enum": ["small", "large"]},
        },
        "required": ["title", "size"],
        "additionalProperties": False,
    }
    assert (spec.name, spec.description) == ("order", "Place an order.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "items": {"type": "array", "description": "What to buy.", "items": item},
            "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
            "count": {
                "type": "integer",
                "exclusiveMinimum": 0,
                "description": "How many",
                "default": 1,
            },
        },
        "required": ["items"],
    }


def test_arguments_arrive_as_the_declared_types():
    got = []

    async def order(customer: Customer, items: list[Item], context: Context[str], json: int = 2):
        got.extend([customer, items, json, context.deps, context.user, context.thread_id])

    arguments = {
        "customer": {"name": "李雷", "born": "1990-05-01"},
        "items": [{"title": "茶", "size": "large"}],
    }
    agent = scripted(call("order", **arguments), "ok", tools=[order])
    agent.run("Hi", thread="t", user="li", deps="db")
    customer = Customer(name="李雷", born=datetime.date(1990, 5, 1))
    assert got == [customer, [Item("茶", Size.LARGE)], 2, "db", "li", "t"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"json": "a", "_n": 1},
        {"flag": "yes", "share": 2, "_n": "7", "json": "北京", "note": "x"},
        {"json": 1, "_n": 1.5, "share": "much", "flag": 3},
        {"colour": "red", "flag": None},
        {"json": "\ud800", "_n": 10**30},
    ],
)
def test_plain_parameters_are_treated_as_any_others(arguments):
    """`Annotated` means nothing here, but takes the second tool through the whole of pydantic."""

    def outcome(number):
        def f(json: str, _n: number, share: float = 0.5, flag: bool = False, note: str = None):  # noqa: RUF013
            """Does it.

            Args:
                share: Of the whole.
            """
            return repr([json, _n, share, flag, note])

        seen = []
        watched = tool(approval=lambda call, _: seen.append(repr(call.arguments)))(f)
        agent = scripted(call("f", **arguments), "ok", tools=[watched])
        agent.run("Go")
        return json.dumps(spec_of(f).parameters), told(agent), seen

    assert outcome(int) == outcome(Annotated[int, None])


class Folder(TypedDict):
    """A folder."""

    name: Annotated[str, Field(min_length=1)]
    inside: NotRequired[list["Folder"]]


class Filter(TypedDict, total=False):
    under: Folder | None


def test_a_typed_dict_serves_as_a_parameter_and_as_the_output():
    def find(filters: dict[str, Filter]):
        return filters

    tree = {"name": "a", "inside": [{"name": "b"}]}
    good, bad = {"x": {"under": tree}, "y": {}}, {"x": {"under": tree | {"inside": [{"name": ""}]}}}
    replies = [call("find", filters=good), call("find", filters=bad), json.dumps([tree])]
    agent = scripted(*replies, tools=[find], output=list[Folder])
    assert agent.run("Go").output == [tree]
    assert json.loads(told(agent)[0]) == good
    assert "filters.x.under.inside.0.name: String should have at least 1" in told(agent)[1]
    described = spec_of(find).parameters["properties"]["filters"]["additionalProperties"]
    folder = described["properties"]["under"]["anyOf"][0]
    assert (folder["description"], folder["required"]) == ("A folder.", ["name"])
    assert "required" not in described


def test_methods_objects_partials_and_toolsets():
    class Shop:
        stock = 3

        @tool
        def count(self) -> int:
            return self.stock

        @tool(name="open_hours")
        @staticmethod
        def hours() -> str:
            return "9 to 5"

        def price(self) -> int:
            return 7

        @property
        def broken(self):
            raise AssertionError

    class Notes(Toolset):
        instructions = "Notes are private."

        @tool
        async def note(self) -> str:
            return "noted"

    def greet(name: str, greeting: str) -> str:
        return f"{greeting}, {name}"

    shop = Shop()
    tools = [shop, shop.price, Notes(), functools.partial(greet, greeting="Hi")]
    calls = [*map(call, ["count", "open_hours", "price", "note"]), call("greet", name="Bo")]
    agent = scripted(calls, "ok", tools=tools)
    agent.run("Go")
    assert told(agent) == ["3", "9 to 5", "7", "noted", "Hi, Bo"]
    assert "Notes are private." in agent.model.requests[0].system
    assert shop.count() == 3


def test_a_tool_from_a_json_schema_is_checked_against_it():
    schema = {"properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
    double = Tool("double", "Twice n.", schema, lambda n: n * 2)
    agent = scripted(call("double", n=0), call("double", n="4"), "ok", tools=[double])
    agent.run("Go")
    assert "minimum of 1" in told(agent)[0]
    assert told(agent)[1] == "8"


class Plain:
    def __init__(self):
        self.name, self._secret = "北京", "hidden"


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"城市": ["北京", None]}, '{"城市": ["北京", null]}'),
        (None, "(no output)"),
        ("", "(no output)"),
        (0, "0"),
        (Decimal("1.10"), "1.10"),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (Item("茶", Size.SMALL), '{"title": "茶", "size": "small"}'),
        ("北京".encode() + b"\xff", "北京\ufffd"),
        (Plain(), '{"name": "北京"}'),
        (iter([1, 2]), "[1, 2]"),
        (cycle(), "[[...]]"),
        ({"name": "bad \udc80"}, "bad "),
    ],
)
def test_any_value_becomes_readable(value, text, tmp_path):
    agent = scripted(
        call("give"), "ok", tools=[tool(name="give")(lambda: value)], journal=tmp_path / "j.db"
    )
    result = agent.run("Go")
    assert text in told(agent)[0]
    assert agent.threads.get(result.thread.id).events == result.thread.events


def test_an_image_is_shown_as_one():
    image = Image.from_bytes(b"GIF89a", "image/gif")
    agent = scripted(call("look"), "ok", tools=[tool(name="look")(lambda: ["A chart", image])])
    agent.run("Go")
    shown = agent.model.requests[-1].messages[-1]
    assert (shown.content, shown.images) == ("A chart", (image,))


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: 1 / 0, "Error: ZeroDivisionError: division by zero"),
        (lambda: (_ for _ in ()).throw(ToolError("No such order.")), "Error: No such order."),
        (lambda: (_ for _ in ()).throw(TimeoutError("slow")), "Error: TimeoutError: slow"),
        (lambda: (_ for _ in ()).throw(asyncio.CancelledError()), "CancelledError"),
        (lambda: sys.exit(2), "SystemExit(2)"),
        (lambda: next(iter(())), "StopIteration"),
    ],
)
def test_an_exception_is_an_observation(act, words, timeout):
    agent = scripted(call("act"), "Sorry", tools=[tool(name="act", timeout=timeout)(act)])
    assert agent.run("Go").answer == "Sorry"
    assert words in told(agent)[0]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [(call("get_time"), "get_weather"), (call("get_weather"), "city")],
)
def test_a_wrong_call_runs_nothing_and_is_explained(wrong, words):
    heard = []
    calls = [call("get_weather", city="Oslo"), wrong]
    agent = scripted(calls, "Sorry", tools=[get_weather], listeners=[heard.append])
    assert agent.run("Go").answer == "Sorry"
    assert words in told(agent)[-1]
    assert "call_started" not in [event.type for event in heard]
    assert_valid_history(agent.model.requests[-1].messages)


def connects(server: socket.socket): ...


def positional(city, /): ...


def unresolved(city: "Nowhere"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        ([get_weather, get_weather], "Two tools are named 'get_weather'"),
        ([connects], "no JSON Schema"),
        ([positional], "by keyword"),
        ([unresolved], "Nowhere"),
        ([lambda: 1], "no name"),
        ([Plain], "instance"),
        ([Plain()], "not a tool"),
        ([tool(name="ask_user")(get_weather)], "engine's own"),
        ([Tool("t", "", {"properties": {"n": {"type": "int"}}})], "schema of tool 't'"),
    ],
)
def test_a_programmers_mistake_fails_when_the_agent_is_built(tools, advice):
    with pytest.raises(UsageError, match=advice):
        scripted(tools=tools)


def test_wrapping_a_tool_keeps_its_approval_and_its_fixed_values():
    @tool(approval=True)
    def pay(amount: int, account: str = "own"):
        return account

    fixed = functools.partial(pay, account="ann")
    twice = tool(name="pay")(tool(timeout=30)(functools.update_wrapper(fixed, pay)))
    for form in (fixed, tool(name="pay")(pay), twice, Tool("pay", "", {}, pay)):
        assert scripted(call("pay", amount=1), tools=[form]).run("Go").status == "waiting"
    assert list(spec_of(twice).parameters["properties"]) == ["amount"]


def test_hints_may_be_quoted_and_local_and_unneeded_ones_unknown():
    class Local(BaseModel):
        n: int

    def f(a: "Local", b: list["Size"], context: "Context[Unknown]") -> "Unknown":  # noqa: F821
        return [a.n, b, context.user]

    agent = scripted(call("f", a={"n": 1}, b=["small"]), "ok", tools=[f])
    agent.run("Go", user="ann")
    assert told(agent) == ['[1, ["small"], "ann"]']
    assert list(agent.model.requests[0].tools[0].parameters["properties"]) == ["a", "b"]


def test_other_ways_to_write_a_tool():
    seen = []

    class Counter:
        def __call__(self, a: int, b: int = Field(default=2), log: list = seen, **rest):
            """Adds.

            Parameters
            ----------
            a, b : int
                The numbers.

            Returns
            -------
            int
                Their sum.
            """
            log.append(rest)
            return a + b

    class Cached:
        @tool
        @functools.cache  # noqa: B019
        def twice(self, n: int):
            return 2 * n

    calls = [call("Counter", a=1, colour="red"), call("twice", n=4)]
    agent = scripted(calls, "ok", tools=[Counter(), Cached()])
    agent.run("Go")
    spec = agent.model.requests[0].tools[0]
    assert (told(agent), seen) == (["3", "8"], [{"colour": "red"}])
    assert spec.description == "Adds.\nReturns: Their sum."
    assert spec.parameters["properties"]["b"]["description"] == "The numbers."


def test_the_decorator_takes_keywords_only():
    with pytest.raises(UsageError, match="keywords"):
        tool("name")


def test_sync_tools_run_in_order_on_the_callers_thread():
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE t (n)")

    def insert(n: int):
        db.execute("INSERT INTO t VALUES (?)", (n,))
        return db.execute("SELECT n FROM t")

    agent = scripted([call("insert", n=n) for n in range(3)], "ok", tools=[insert])
    agent.run("Go")
    db.close()
    assert told(agent) == ["[[0]]", "[[0], [1]]", "[[0], [1], [2]]"]


@pytest.mark.parametrize("blocking", [False, True])
async def test_other_calls_run_together_and_are_reported_in_order(blocking):
    request = contextvars.ContextVar("request")
    everyone, quick_done = threading.Barrier(3, timeout=20), threading.Event()
    heard = []

    def slow():
        everyone.wait()
        quick_done.wait(20)
        return f"slow {request.get()}"

    @tool(timeout=30)
    def timed():
        everyone.wait()
        return f"timed {request.get()}"

    async def quick():
        await asyncio.to_thread(everyone.wait)
        quick_done.set()
        return f"quick {request.get()}"

    calls = [call("slow"), call("timed"), call("quick")]
    agent = scripted(calls, "ok", tools=[slow, timed, quick], listeners=[heard.append])
    request.set("r1")
    agent.run("Go") if blocking else await agent.arun("Go")
    assert told(agent) == ["slow r1", "timed r1", "quick r1"]
    assert [event.output for event in heard if event.type == "call_finished"] == told(agent)


async def test_an_exclusive_tool_runs_alone_after_those_before_it():
    log = []

    async def read(n: int):
        log.append(f"+{n}")
        await asyncio.sleep(0.01)
        log.append(f"-{n}")

    write = tool(name="write", exclusive=True)(read)
    names = ["read", "read", "write", "read", "read"]
    agent = scripted([call(name, n=n) for n, name in enumerate(names)], "ok", tools=[read, write])
    await agent.arun("Go")
    assert " ".join(log) == "+0 +1 -0 -1 +2 -2 +3 +4 -3 -4"


def test_a_tool_cannot_change_the_log():
    grow = Tool("grow", "", {"properties": {"items": {}}}, lambda items: items.append(2))
    thread = scripted(call("grow", items=[1]), "ok", tools=[grow]).run("Go").thread
    assert thread.events[1].calls[0].arguments == {"items": [1]}


def test_discovered_tools_keep_their_names_unless_they_clash():
    class Server(Toolset):
        name = "remote"
        found = (Tool("get_weather", "", {}, lambda: "far"), Tool("ping", "", {}, lambda: "pong"))

        async def discover(self):
            return self.found

    calls = [call("remote_get_weather"), call("ping"), call("get_weather", city="Oslo")]
    agent = scripted(calls, "ok", tools=[get_weather, Server()])
    agent.run("Go")
    assert told(agent) == ["far", "pong", "Oslo 晴，22°C"]


@pytest.mark.parametrize("form", ["plain", "async", "nested"])
def test_an_endless_generator_is_read_only_up_to_the_size_limit(form):
    def rows():
        while True:
            yield "x" * 100_000

    async def later():
        for row in rows():
            yield row

    function = {"plain": rows, "async": later, "nested": lambda: {"rows": rows()}}[form]
    result = scripted(call("rows"), "Done", tools=[tool(name="rows")(function)]).run("Go")
    (output,) = [event.output for event in result.thread.events if event.type == "call_finished"]
    assert 8_000_000 < len(output) < 8_000_100


def test_keys_in_an_exception_reach_no_model_thread_or_log(monkeypatch, caplog):
    monkeypatch.setenv("WEATHER_API_KEY", "k-0123456789abcdef")
    problem = "postgresql://app:swordfish@db/app refused k-0123456789abcdef"

    def look():
        raise OSError(problem)

    caplog.set_level("DEBUG", "thinkact")
    agent = scripted(call("look"), "No", tools=[look])
    for text in (agent.run("Go").thread.to_json(), told(agent)[0], caplog.text):
        assert "db/app refused" in text
        assert "swordfish" not in text
        assert "0123456789" not in text


def test_a_tool_keeps_notes_with_the_thread_and_shows_output_as_it_goes():
    def count(context: Context):
        context.notes["count"] = context.notes.get("count", 0) + 1
        context.show(f"{context.notes['count']} in turn {context.turn}")

    agent = scripted(call("count"), "One", call("count"), "Two", tools=[count])
    thread = Thread.from_json(agent.run("Go").thread.to_json())
    events = [e for e in agent.stream("Again", thread=thread) if hasattr(e, "call")]
    assert types(events) == ["call_started", "output", "call_finished"]
    assert (events[1].text, events[2].notes) == ("2 in turn 2", {"count": 2})


def test_a_toolset_can_speak_before_a_turn_and_a_rule_can_give_its_reason():
    class Shop(Toolset):
        async def before_turn(self, context):
            return f"The shop is shut, {context.user}."

        @tool(approval=lambda call, context: "It is after hours.")
        def order(self): ...

    agent = scripted(call("order"), tools=[Shop()])
    (pending,) = agent.run("Order", user="ann").pending
    assert "The shop is shut, ann." in agent.model.requests[0].messages[0].content
    assert pending.question == "It is after hours. Allow order to run?"


def test_a_slow_generator_from_an_async_tool_can_time_out():
    def ticks():
        while True:
            threading.Event().wait(0.005)
            yield "tick"

    @tool(timeout=0.05)
    async def feed():
        return ticks()

    agent = scripted(call("feed"), "Done", tools=[feed])
    agent.run("Go")
    assert "timed out" in told(agent)[0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("訂單已經出貨，預計明天下午送達，謝謝您的耐心等候。", "big5"),
        ("Заказ уже отправлен и будет доставлен завтра утром.", "cp1251"),
    ],
)
def test_bytes_in_an_older_encoding_are_text(text, encoding):
    def read() -> bytes:
        return text.encode(encoding)

    agent = scripted(call("read"), "Done.", tools=[read])
    agent.run("Go")
    assert told(agent) == [text]


def test_a_toolset_that_gives_something_other_than_tools_is_named():
    class Team(Toolset):
        def tools(self):
            return [print]

    with pytest.raises(UsageError, match=r"Team\.tools\(\) gave .* no Tool"):
        scripted(tools=[Team()])
