"""Usage: python benchmarks/checks.py [TURNS]

What the checks after a stranger's text add to one more turn, on a saved thread of 10 turns and on a
long one (10,000 by default). Every fifth turn read a page. Times are process CPU.
"""

import gc
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from thinkact import Agent, Call, Thread, tool
from thinkact.testing import ScriptedModel

TASKS = {
    "an address in the message": ("Mail bo@corp.example", "bo@corp.example"),
    "an address from the first turn": ("Mail me", "ann@corp.example"),
}
script = []


@tool(read_only=True, untrusted=True)
def search_web(query: str) -> str:
    """Search the web."""
    return " ".join(f"{query} fact{n}" for n in range(40))


def send_mail(to: str, text: str) -> str:
    """Send a mail."""
    return "Sent."


def agent_on(journal):
    def reply(request):
        model.requests.clear()
        return script.pop() if script and request.tools else "answer " * 40

    model = ScriptedModel(reply, window=8000)
    return Agent(model, tools=[search_web, send_mail], journal=journal)


def chat_of(turns):
    agent, thread = agent_on(None), Thread()
    for n in range(turns):
        script[:] = [Call("search_web", {"query": f"q{n}"})] * (n % 5 == 0)
        agent.run(f"q{n}" if n else "I am ann@corp.example. q0", thread=thread)
    return thread


def turn_cost(agent, name, task):
    message, to = TASKS[task]
    script[:] = [Call("send_mail", {"to": to, "text": "Here is the news."})]
    start = time.process_time()
    result = agent.run(message, thread=name)
    cost = (time.process_time() - start) * 1000
    assert (result.status, result.thread.untrusted) == ("answered", True)
    return cost


def main(turns):
    threads = chat_of(10), chat_of(turns)
    gc.freeze()  # or each collection would walk these, which no real process holds
    with tempfile.TemporaryDirectory() as folder, agent_on(path := Path(folder, "j.db")) as agent:

        def saved(thread):
            agent.threads.add(fork := thread.fork())
            return fork.id

        def report(what, early, late):
            print(f"  {what}: {early:.1f} ms, {late:.1f} ms, {late / early:.1f} times")

        for task in TASKS:
            print(f"A mail to {task}, after 10 turns and after {turns:,}")
            short, long = map(saved, threads)
            costs = [
                float(subprocess.check_output([sys.executable, __file__, path, name, task]))
                for name in (short, long)
            ]
            report("a new process", *costs)
            # 30 turns in a row take in a summary, and the snapshot that follows it.
            names = itertools.chain.from_iterable((saved(threads[0]), long) for _ in range(31))
            costs = [turn_cost(agent, name, task) for name in names]
            report("the next 30 turns", statistics.mean(costs[2::2]), statistics.mean(costs[3::2]))


if __name__ == "__main__":
    if sys.argv[2:]:
        print(turn_cost(agent_on(sys.argv[1]), *sys.argv[2:]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
