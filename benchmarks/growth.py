"""Whether anything costs more as threads grow long, or many. Usage: python benchmarks/growth.py

With `turns` after it, and any journals' paths or URLs, it measures only one more turn on a thread.
That is also measured on a worker, if TEMPORAL_ADDRESS names a Temporal server.

Times are process CPU. It needs Linux, and starts the scripted server of the framework benchmark.
"""

import asyncio
import gc
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

import aiohttp
import httpx2

from thinkact import Agent, Limits, Runner, Thread, connect
from thinkact.journal import open_journal
from thinkact.models import Completion, WireCall
from thinkact.serve import create_app
from thinkact.testing import ScriptedModel

STEPS = 2000
TURNS = 10_000
moments = []


async def add(a: int, b: int) -> str:
    """Add two integers."""
    moments.append(time.process_time())
    return f"{a + b}" + " lorem ipsum dolor sit amet" * 38


class Adding:
    """A model in the process, so that no bytes are sent. It keeps nothing."""

    def __init__(self, steps):
        self.steps = steps

    async def stream(self, request):
        seen = len(request.messages) // 2
        if seen < self.steps:
            yield Completion((WireCall("add", f'{{"a": {seen}, "b": 1}}', f"c{seen}"),))
        else:
            yield "done"


async def step_costs(model, journal=None):
    """Milliseconds a step, over steps 100 to 300 and over the last 200."""
    moments.clear()
    async with Agent(model, tools=[add], journal=journal, limits=Limits(steps=None)) as agent:
        await agent.arun("Add the numbers.", thread="long")
    return (moments[300] - moments[100]) * 5, (moments[-1] - moments[-201]) * 5


async def cost_of_bytes(url, size):
    """Milliseconds for a bare client to send a ready body of this size."""
    body = b'{"model": "steps-0", "stream": true, "messages": [], "pad": "%s"}' % (b"x" * size)

    async def slices():
        for start in range(0, len(body), 2**20):
            yield memoryview(body)[start : start + 2**20]

    async with aiohttp.ClientSession() as http:
        start = time.process_time()
        for _ in range(200):
            async with http.post(f"{url}/chat/completions", data=slices()) as response:
                await response.read()
        return (time.process_time() - start) * 5


def timed(work):
    start = time.process_time()
    value = work()
    return value, (time.process_time() - start) * 1000


async def long_threads(folder, url):
    for name, model, journal in [
        ("the engine alone", Adding(STEPS), None),
        ("with SQLite", Adding(STEPS), folder / "steps.db"),
        ("over HTTP", connect(f"compatible:steps-{STEPS}", base_url=url), None),
    ]:
        early, late = await step_costs(model, journal)
        print(f"A step, {name}: {early:.2f} ms near step 200, {late:.2f} ms near step {STEPS}")
    early, late = [await cost_of_bytes(url, steps * 1200) for steps in (200, STEPS - 100)]
    print(f"Only sending as many bytes: {early:.2f} ms, {late:.2f} ms")

    agent = Agent(Adding(3333), tools=[add], limits=Limits(steps=None))
    reader = agent.replace(journal=folder / "open.db")
    reader.threads.add((await agent.arun("Add.")).thread.fork(id="long"))
    thread, cost = timed(lambda: reader.threads.get("long"))
    print(f"Opening a thread of {len(thread.events):,} events: {cost:.0f} ms")


def chatty():
    """Its window is small, so that a long thread's prompt is not much larger than a short one's."""
    model = ScriptedModel(lambda _: model.requests.clear() or "answer " * 40, window=8000)
    return model


async def chat_of(turns):
    agent, thread = Agent(chatty()), Thread()
    for n in range(turns):
        await agent.arun(f"q{n}", thread=thread, request_id=f"r{n}")
    return thread


async def mean_costs(agent, turn, short, name):
    """The mean of 30 turns on threads of 10 turns, and on the long one of that name.

    30 turns in a row on the long one take in a summary, and the snapshot that follows it.
    """
    costs = []
    for _ in range(31):
        await agent.threads.aadd(fork := short.fork())
        for each in (fork.id, name):
            start = time.process_time()
            await turn(each)
            costs.append((time.process_time() - start) * 1000)
    return statistics.mean(costs[2::2]), statistics.mean(costs[3::2])


async def submit_to(runner, name):
    await runner.aresult(await runner.asubmit("More", thread=name))


async def turn_costs(journal, short, long):
    """Those two means, for each way in."""
    agent = Agent(chatty(), journal=journal)
    await agent.threads.aadd(long := long.fork())
    if address := os.environ.get("TEMPORAL_ADDRESS"):
        from thinkact import cluster

        worker = asyncio.create_task(cluster.work(agent, address))
        turn = partial(submit_to, cluster.Client(agent, address))
        yield "Temporal, client and worker", *await mean_costs(agent, turn, short, long.id)
        worker.cancel()
        await asyncio.wait([worker])
    transport = httpx2.ASGITransport(create_app(agent))
    async with agent, Runner(agent) as runner, httpx2.AsyncClient(transport=transport) as http:

        async def post(path, **body):
            reply = await http.post(f"http://localhost{path}", json=body)
            assert '"status":"answered"' in reply.text, reply.text

        def said():
            return [{"id": uuid.uuid4().hex, "role": "user", "content": "More"}]

        ways = {
            "agent.arun": lambda name: agent.arun("More", thread=name),
            "a Runner": partial(submit_to, runner),
            "/chat": lambda name: post("/chat", message="More", conversationId=name),
            "/v1": lambda name: post("/v1/chat/completions", messages=said(), conversationId=name),
            "/ag-ui": lambda name: post("/ag-ui", messages=said(), threadId=name, runId="run"),
        }
        for way, turn in ways.items():
            yield way, *await mean_costs(agent, turn, short, long.id)
        await agent.threads.aadd(fork := short.fork())
    yield "a new process", *(first_turn_cost(journal, name) for name in (fork.id, long.id))


FIRST_TURN = """
import sys, time
from thinkact import Agent
from thinkact.testing import ScriptedModel
agent = Agent(ScriptedModel(lambda _: "answer", window=8000), journal=sys.argv[1])
start = time.process_time()
agent.run("More", thread=sys.argv[2])
print((time.process_time() - start) * 1000)
"""


def first_turn_cost(journal, name):
    return float(subprocess.check_output([sys.executable, "-c", FIRST_TURN, journal, name]))


async def one_more_turn(journals):
    short, long = await chat_of(10), await chat_of(TURNS)
    gc.freeze()  # or each collection would walk these, which no real process holds
    for journal in map(str, journals):
        print(f"One more turn after 10 and after {TURNS:,}, in {journal.rpartition('@')[2]}")
        async for way, early, late in turn_costs(journal, short, long):
            print(f"  {way}: {early:.1f} ms, {late:.1f} ms, {late / early:.1f} times")


def many_threads(folder):
    journal = open_journal(folder / "many.db")
    agent = Agent(Adding(0), journal=journal)
    agent.run("Hello", thread="first")
    head, _ = journal.read("first")
    with journal._database.write() as db:  # 100,000 durable commits would take minutes
        rows = [
            (f"t{n}", f"u{n % 1000}", "answered" if n % 1000 else "waiting", n, head.summary)
            for n in range(99_999)
        ]
        db.executemany("INSERT INTO journal_threads VALUES (NULL, ?, ?, ?, ?, ?)", rows)
    for options in ({"limit": 50}, {"status": "waiting"}, {"user": "u7"}, {}):
        found, cost = timed(lambda options=options: agent.threads.list(**options))
        print(f"Among 100,000 threads, list({options}) gives {len(found):,}: {cost:.1f} ms")


async def many_runs(folder):
    def resident():
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * resource.getpagesize() / 2**20

    for name, journal in [("unnamed", None), ("journalled", folder / "runs.db")]:
        agent, sizes = Agent(Adding(1), tools=[add], journal=journal), []
        for run in range(1, 10_001):
            await agent.arun("Add the numbers.")
            moments.clear()
            if run in (2000, 10_000):
                sizes.append(resident())
        print(f"Memory after 2,000 and 10,000 {name} runs: {sizes[0]:.1f}, {sizes[1]:.1f} MiB")


def first_lines(folder, url):
    """Wall time, as a person would feel it."""

    def wait(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        start = time.perf_counter()
        command = [sys.executable, "-m", "thinkact", *arguments]
        with subprocess.Popen(command, cwd=folder, **pipes) as child:
            child.stdout.readline()
            seconds = time.perf_counter() - start
            rest = child.stdout.read()
        assert child.returncode == 0, rest
        return seconds

    run = ["run", "Hi", "--model", "compatible:steps-0", "--base-url", url, "--journal", "run.db"]
    for arguments in (["--help"], run):
        seconds = statistics.median(wait(*arguments) for _ in range(5))
        print(f"The first line of `thinkact {arguments[0]}`: {seconds:.2f} s")


def main():
    command = [sys.executable, Path(__file__).parent / "frameworks" / "server.py"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE) as server,
    ):
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            asyncio.run(many_runs(Path(folder)))  # first, while no freed memory can hide growth
            asyncio.run(long_threads(Path(folder), url))
            asyncio.run(one_more_turn([Path(folder, "turns.db")]))
            many_threads(Path(folder))
            first_lines(folder, url)
        finally:
            server.kill()


if __name__ == "__main__":
    if sys.argv[1:2] == ["turns"]:
        with tempfile.TemporaryDirectory() as temporary:
            asyncio.run(one_more_turn(sys.argv[2:] or [Path(temporary, "turns.db")]))
    else:
        main()
