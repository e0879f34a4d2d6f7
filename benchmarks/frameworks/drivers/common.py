"""The one tool, and the measurements. Usage: python DRIVER.py TASK MODEL [DATABASE]

A driver gives `main` an async context manager `agent(model, db, limit)`, which yields
`async run(session, on_chunk=None) -> answer`. The last line printed is JSON.
"""

import asyncio
import json
import os
import sys
import time

URL = os.environ["BENCHMARK_URL"]
KEY = "dummy"
PROMPT = "Add the numbers."
PAD = " lorem ipsum dolor sit amet" * 38  # about 1 KB
SHORT_RUNS = 5
calls = []


def add_sync(a, b):
    calls.append(a)
    return f"{a + b}{PAD}"


async def add(a: int, b: int) -> str:
    """Add two integers."""
    return add_sync(a, b)


async def timed(work, expected_calls):
    calls.clear()
    start = time.process_time()
    answers = await asyncio.gather(*work)
    cpu = time.process_time() - start
    assert len(calls) == expected_calls, f"the tool ran {len(calls)} times, not {expected_calls}"
    assert all(answer.endswith("done") for answer in answers), answers[0]
    return cpu


async def streamed(run, session, count):
    chunks = []
    cpu = await timed([run(session, chunks.append)], 0)
    assert "".join(chunks).count("tok ") == count - 1 <= len(chunks), len(chunks)
    return cpu


async def typical(sample):
    """A short run is over in milliseconds, so one hiccup of the machine could double it."""
    return sorted([await sample(f"s{n}") for n in range(SHORT_RUNS)])[SHORT_RUNS // 2]


async def measure(agent, task, model, db=None):
    count = int(model.split("-")[1])
    if task == "cold":
        async with agent(model, None, None) as run:
            return await timed([run("s")], count)
    if task == "stream":
        async with agent("chunks-50", None, None) as run:
            await run("warm", lambda _: None)
        async with agent(model, None, None) as run:
            return await typical(lambda session: streamed(run, session, count))
    # Lazy set-up, the connection and the database's schema are warmed up, and not counted.
    async with agent(model if count <= 20 else "steps-1", db, 10_000) as run:
        await run("warm")
        if task == "concurrent":
            return await timed([run(f"s{n}") for n in range(200)], 200 * count)
        if count <= 20:
            return await typical(lambda session: timed([run(session)], count))
    async with agent(model, db, 10_000) as run:
        return await timed([run("s")], count)


def main(agent):
    print("\n" + json.dumps({"cpu": asyncio.run(measure(agent, *sys.argv[1:]))}))
