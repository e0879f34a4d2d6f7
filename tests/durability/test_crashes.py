import itertools
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from support.simulation import CHANCES, simulate
from thinkact import Agent
from thinkact.engine import tool_step
from thinkact.testing import ScriptedModel


@pytest.mark.parametrize(
    ("schedules", "stride"), [(60, 9), pytest.param(500, 2, marks=pytest.mark.slow)]
)
@pytest.mark.timeout(600)
async def test_runs_killed_at_every_append_keep_the_guarantees(schedules, stride):
    _, seen = await simulate(schedules, stride)
    assert seen["death"] > schedules
    assert all(seen[what] for what in [*CHANCES, "snapshot"])


async def test_the_simulation_fails_without_write_before_acting(monkeypatch):
    start = tool_step._start

    async def start_unsaved(run, jobs):
        with monkeypatch.context() as patch:
            patch.setattr(run.log, "commit", nothing)
            await start(run, jobs)

    async def nothing():
        pass

    monkeypatch.setattr(tool_step, "_start", start_unsaved)
    with pytest.raises(AssertionError, match=r"without approval|another key"):
        await simulate(300, 3)


@pytest.mark.parametrize(
    ("rule", "failure"),
    [
        ("thinkact.core.failures.may_have_acted", "without approval"),
        ("thinkact.core.moves._could_repeat", "without approval"),
        ("thinkact.core.moves._has_changed", "not what was approved"),
    ],
)
async def test_the_simulation_fails_without_each_rule(monkeypatch, rule, failure):
    monkeypatch.setattr(rule, lambda *_: False)
    monkeypatch.setattr(tool_step, "as_approved", lambda job, tool: job.call)
    with pytest.raises(AssertionError, match=failure):
        await simulate(300, 3)


WORKER = """
import signal, sys, time
from thinkact import Agent, Call, ThreadBusy
from thinkact.engine import log
from thinkact.journal import open_journal
from thinkact.testing import ScriptedModel

thread, die_at, fate = sys.argv[1], int(sys.argv[2]), getattr(signal, sys.argv[3])
if len(sys.argv) > 4:
    log.CLAIM_SECONDS, log.RENEW_SECONDS = 0.3, 600

def moment():
    global die_at
    die_at -= 1
    if die_at == -1:
        signal.raise_signal(fate)  # sent to the process, it lets this thread run on for a while

def pay(n: int):
    with open(f"{thread}.effects", "a") as file:
        file.write(f"{n}\\n")
    moment()
    return "paid"

def reply(request):
    moment()
    seen = {m.call.arguments["n"]: m.content for m in request.messages if m.call}
    return [Call("pay", {"n": n}) for n in (1, 2) if seen.get(n) != "paid"] or "done"

journal = open_journal("j.db")
append = journal.append
journal.append = lambda *arguments: (append(*arguments), moment())
agent = Agent(ScriptedModel(reply), tools=[pay], journal=journal)
for _ in range(600):
    try:
        print(agent.run("Pay", thread=thread, request_id="r").status)
        break
    except ThreadBusy as error:
        if "taken over" in str(error):
            sys.exit("replaced")
        time.sleep(0.05)
"""


def worker(folder, thread, die_at=-1, fate="SIGKILL", short_claims=True):
    command = [sys.executable, "-c", WORKER, thread, str(die_at), fate, *["short"] * short_claims]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=folder, text=True, **pipes)


def outcome(process):
    return process.communicate(timeout=90)[0].strip()


def effects(folder, thread):
    path = folder / f"{thread}.effects"
    return Counter(path.read_text().split() if path.exists() else [])


@pytest.mark.slow
def test_real_processes_killed_at_every_moment_share_one_file(tmp_path):
    """The moments: five appends, two requests and two effects."""
    threads = [f"t{n}" for n in range(9)]
    first = [worker(tmp_path, thread, n) for n, thread in enumerate(threads)]
    assert [(outcome(p), p.returncode) for p in first] == [("", -signal.SIGKILL)] * 9
    statuses = [outcome(p) for p in [worker(tmp_path, thread) for thread in threads]]
    assert Counter(statuses) == {"answered": 5, "waiting": 4}
    reader = Agent(ScriptedModel([]), journal=tmp_path / "j.db")
    for thread, status in zip(threads, statuses, strict=True):
        assert set(effects(tmp_path, thread).values()) <= {1}
        assert status == "waiting" or len(effects(tmp_path, thread)) == 2
        assert ("may or may not" in str(reader.threads.get(thread).messages)) == (
            status == "waiting"
        )


def wait_until_stopped(process):
    for _ in itertools.repeat(None, 1200):
        state = subprocess.check_output(["ps", "-o", "stat=", "-p", str(process.pid)], text=True)
        if state.startswith("T"):
            return
        time.sleep(0.05)
    raise AssertionError("it never stopped")


def test_a_stalled_owner_that_wakes_up_starts_nothing(tmp_path):
    stalled = worker(tmp_path, "t", die_at=1, fate="SIGSTOP")
    try:
        wait_until_stopped(stalled)
        assert outcome(worker(tmp_path, "t")) == "answered"
    finally:
        stalled.send_signal(signal.SIGCONT)
    assert outcome(stalled) == "replaced"
    assert effects(tmp_path, "t") == {"1": 1, "2": 1}


@pytest.mark.slow
def test_a_dead_owners_claim_ends_by_itself_at_the_default_settings(tmp_path):
    outcome(worker(tmp_path, "t", die_at=1, short_claims=False))
    time.sleep(10)
    assert Agent(ScriptedModel(["Hi"]), journal=tmp_path / "j.db").run(thread="t").answer == "Hi"
