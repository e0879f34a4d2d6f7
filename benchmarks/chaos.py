"""Runs through SIGKILLs, a SIGSTOP and a crash of the database. Exits with 1 if a promise breaks.

    python benchmarks/chaos.py [--runs 500] [--seed 1]

It starts its own PostgreSQL, Temporal and three workers on loopback (tests/support/servers.py says
how to install the servers), and signals only those.
"""

import argparse
import asyncio
import json
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from chaos_agent import STEPS, agent  # noqa: E402

from support.servers import Postgres, Temporal  # noqa: E402
from thinkact import ThinkactError  # noqa: E402
from thinkact.cluster import Client  # noqa: E402

WORKERS = 3
RUNS_AT_ONCE = 15
RUNS_PER_FAULT = 35
STOPPED_SECONDS = 16  # twice the lease
DOWN_SECONDS = 2
TAKE_OVER_SECONDS = 15


class Chaos:
    def __init__(self, database, temporal, folder, seed):
        self.database, self.temporal, self.folder = database, temporal, folder
        self.random = random.Random(seed)
        self.agent = agent.replace(journal=database.url, listeners=[])
        self.workers = [self.start_worker() for _ in range(WORKERS)]
        self.stopped = None
        self.faults = []

    def start_worker(self):
        command = [sys.executable, "-m", "thinkact", "worker", "--temporal", self.temporal.address]
        command += ["--agent", f"{HERE / 'chaos_agent.py'}:agent", "--journal", self.database.url]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def lines(self, name):
        path = self.folder / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def replace_exited_workers(self):
        """As a supervisor would. One that starts while the database is down exits."""
        self.workers = [w if w.poll() is None else self.start_worker() for w in self.workers]

    def victim(self, fault):
        """A worker that has been at work, and is not stopped."""
        active = {int(line[2]) for line in self.lines("trace")}
        others = [w for w in self.workers if w is not self.stopped]
        worker = self.random.choice([w for w in others if w.pid in active] or others)
        worker.send_signal(getattr(signal, fault))
        self.faults.append((fault, worker.pid, time.time()))
        return worker

    async def inject(self, fault):
        await asyncio.sleep(self.random.random())
        if fault == "SIGKILL":
            self.victim(fault).wait()
        elif fault == "SIGSTOP":
            self.stopped = self.victim(fault)
            await asyncio.sleep(STOPPED_SECONDS)
            self.stopped.send_signal(signal.SIGCONT)
            self.stopped = None
            await asyncio.sleep(3)  # for it to do whatever harm it can
        else:
            self.faults.append((fault, None, time.time()))
            await asyncio.to_thread(self.database.stop)
            await asyncio.sleep(DOWN_SECONDS)
            await asyncio.to_thread(self.database.start)

    async def run(self, runs):
        client, room = Client(self.agent, self.temporal.address), asyncio.Semaphore(RUNS_AT_ONCE)
        plan = ["SIGSTOP", "database crash"] + ["SIGKILL"] * (runs // RUNS_PER_FAULT - 2)
        self.random.shuffle(plan)

        async def one(name):
            try:
                await client.aresult(await client.asubmit("Go", thread=name))
            except ThinkactError as error:
                print(f"{name}: {error}", file=sys.stderr)
            finally:
                room.release()

        async with asyncio.timeout(120 + runs), asyncio.TaskGroup() as tasks:
            for number in range(runs):
                await room.acquire()
                self.replace_exited_workers()
                tasks.create_task(one(f"run-{number}"))
                if plan and number % RUNS_PER_FAULT == RUNS_AT_ONCE + 5:
                    tasks.create_task(self.inject(plan.pop()))

    def take_overs(self):
        """Seconds from a worker's fault to another's first event, for each run that it had."""
        traces = defaultdict(list)
        for thread, kind, pid, at in self.lines("trace"):
            traces[thread].append((kind, int(pid), float(at)))
        for _, victim, struck in self.faults:
            for trace in traces.values():
                before = [(kind, pid) for kind, pid, at in trace if at <= struck]
                if before and before[-1][1] == victim and before[-1][0] != "done":
                    after = (at for _, pid, at in trace if at > struck and pid != victim)
                    yield min(after, default=math.inf) - struck

    def report(self, runs):
        effects = Counter((thread, int(step)) for thread, step in self.lines("effects"))
        ends, unfounded = Counter(), 0
        for number in range(runs):
            thread = self.agent.threads.get(f"run-{number}")
            events = thread.events if thread else []
            done = [e for e in events if e.type == "call_finished" and e.outcome == "ok"]
            unfounded += sum(not effects[thread.id, e.call.arguments["step"]] for e in done)
            if thread and thread.status == "answered" and len(done) == STEPS:
                ends["answered"] += 1
            elif thread and [pending.kind for pending in thread.pending] == ["approval"]:
                ends["waiting"] += 1
        seconds = sorted(self.take_overs())
        return {
            "runs": runs,
            "faults": Counter(fault for fault, _, _ in self.faults),
            "answered": ends["answered"],
            "waiting_for_approval": ends["waiting"],
            "lost": runs - ends.total(),
            "effects": len(effects),
            "effects_twice": sum(count > 1 for count in effects.values()),
            "results_without_effect": unfounded,
            "take_overs": len(seconds),
            "take_over_median": round(statistics.median(seconds or [math.inf]), 1),
            "take_over_max": round(max(seconds, default=math.inf), 1),
            "load_average": round(os.getloadavg()[0], 1),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with (
        Postgres(fsync="on") as database,
        Temporal() as temporal,
        tempfile.TemporaryDirectory() as folder,
    ):
        chaos = Chaos(database, temporal, Path(folder), options.seed)
        try:
            asyncio.run(chaos.run(options.runs))
        finally:
            for worker in chaos.workers:
                worker.kill()
                worker.wait()
            print(Path(folder, "log").read_text(), file=sys.stderr)
        report = chaos.report(options.runs)
    print(json.dumps(report, indent=2))
    broken = report["lost"] or report["effects_twice"] or report["results_without_effect"]
    return 1 if broken or report["take_over_max"] >= TAKE_OVER_SECONDS else 0


if __name__ == "__main__":
    sys.exit(main())
