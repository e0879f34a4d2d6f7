"""What a turn costs one PostgreSQL, with fsync on, and what it costs the processes around it.

    python benchmarks/capacity.py [--turns 1000] [--temporal]

Each turn is a new thread with five tool calls and an answer. The model and the tool answer at
once, with random text that does not compress. Everything runs on this machine.
"""

import argparse
import asyncio
import base64
import json
import os
import resource
import sys
import time
from pathlib import Path

import psycopg

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.servers import Postgres, Temporal
from thinkact import Agent, Call
from thinkact.cluster import Client, work
from thinkact.testing import ScriptedModel

STEPS = 5
AT_ONCE = 32
COUNTERS = """
    SELECT pg_current_wal_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
        sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"""


def text(size):
    return base64.b64encode(os.urandom(size * 3 // 4)).decode()


async def look_up(step: int) -> str:
    return text(1000)


def next_reply(request):
    model.requests.clear()
    done = sum(message.role == "tool" for message in request.messages)
    return [text(200), Call("look_up", {"step": done})] if done < STEPS else text(500)


model = ScriptedModel(next_reply)


async def run_turns(agent, temporal, turns):
    waiting = iter(range(turns))
    client = temporal and Client(agent, temporal.address)

    async def lane():
        for _ in waiting:
            if client:
                result = await client.aresult(await client.asubmit(text(200)))
            else:
                result = await agent.arun(text(200))
            assert (result.status, result.steps) == ("answered", STEPS + 1)

    worker = temporal and asyncio.create_task(work(agent, temporal.address))
    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))
    if worker:
        worker.cancel()
        await asyncio.wait([worker])


def counters(database):
    with psycopg.connect(database.url) as db:
        return [int(value) for value in db.execute(COUNTERS).fetchone()]


def cpu_seconds(server):
    """All that it has used since it started, which is known once it has ended."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    server.stop()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(database, temporal, turns):
    agent = Agent(model, tools=[look_up], journal=database.url)
    agent.run("Warm up")
    before, began, own = counters(database), time.monotonic(), time.process_time()
    asyncio.run(run_turns(agent, temporal, turns))
    seconds, own = time.monotonic() - began, time.process_time() - own
    wal, commits, stored = (b - a for a, b in zip(before, counters(database), strict=True))
    totals = {
        "commits": commits,
        "stored_kB": stored / 1000,
        "wal_kB": wal / 1000,
        "postgres_cpu_ms": cpu_seconds(database) * 1000,
        "thinkact_cpu_ms": own * 1000,
        "temporal_cpu_ms": cpu_seconds(temporal) * 1000 if temporal else 0,
    }
    return {
        "per_turn": {name: round(total / turns, 1) for name, total in totals.items()},
        "turns_per_second": round(turns / seconds, 1),
        "load_average": round(os.getloadavg()[0], 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--temporal", action="store_true", help="through a client and a worker")
    options = parser.parse_args()
    with Postgres(fsync="on") as database:
        if options.temporal:
            with Temporal() as temporal:
                report = measure(database, temporal, options.turns)
        else:
            report = measure(database, None, options.turns)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
