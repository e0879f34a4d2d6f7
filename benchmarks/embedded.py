"""The embedded model's time to its first token, and whether n-gram drafting speeds up whole tasks.

Usage: python benchmarks/embedded.py [--model OWNER/REPO or PATH.gguf] [--only start or drafting]

Each row is a new process. They share a cache of saved prompts that starts empty. Times are by the
clock, so the machine should be idle.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import aclosing
from pathlib import Path

from thinkact import Agent, Limits, connect
from thinkact.models import Completion
from thinkact.models.local import cache, server
from thinkact.models.local.model import DEFAULT_WINDOW, weights

DRAFTING = """\
    params.speculative.types = [
        xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE
    ]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 3, 7
"""
START = "    server = xllamacpp.Server(params)\n"
TASKS = [  # model-written
    "Correct the spelling, and give only the text: The parcel left our depot in Leeds on Monday, "
    "and shuold reach you by Friday. If nobody is at home, the driver will leave it next door.",
    "Save this as the note 'plan': Meet Ann at the station at nine, buy two tickets to York, and "
    "book a table for lunch near the river.",
    "Read the note 'returns', and quote it in full.",
]


def read_note(name: str) -> str:
    """Read a note."""
    return (
        "Goods may be returned within thirty days, in their own packing and with the receipt. "
        "We pay the postage if they arrived damaged, and refund the price within a week."
    )


def save_note(name: str, text: str) -> str:
    """Save a note."""
    return "Saved."


class Watched:
    """A model that notes when its first token came, and what each reply used."""

    def __init__(self, model):
        self.model, self.profile = model, model.profile
        self.first_token, self.usages = None, []

    async def stream(self, request):
        # Read to the end, as a protocol may stop early and the usage comes last.
        pieces = []
        async with aclosing(self.model.stream(request)) as stream:
            async for piece in stream:
                self.first_token = self.first_token or time.time()
                pieces.append(piece)
        self.usages += [piece.usage for piece in pieces if isinstance(piece, Completion)]
        for piece in pieces:
            yield piece


def work(path, folder, tasks, child):
    """Run in a new process. With no tasks, it asks for one token."""
    server.CHILD = Path(child)
    began = time.time()
    _held = server.shared_server(Path(path), DEFAULT_WINDOW, threading.Event())
    loading = time.time() - began
    model = Watched(connect(f"local:{path}", max_tokens=110 if tasks else 1))
    agent = Agent(
        model,
        tools=[read_note, save_note],
        instructions=f"You keep the user's notes. They are in the folder {folder}.",
        protocol="small",
        limits=Limits(steps=2 if tasks else 1),
    )
    rows = []
    for task in tasks or ["Which notes do I have?"]:
        began, model.usages = time.time(), []
        answer = agent.run(task).answer
        rows.append(
            {
                "seconds": time.time() - began,
                "answer": answer,
                "prefix": model.usages[0].cached_tokens,
                "read": sum(usage.input_tokens - usage.cached_tokens for usage in model.usages),
                "written": sum(usage.output_tokens for usage in model.usages),
            }
        )
    print(json.dumps({"loading": loading, "first_token": model.first_token, "rows": rows}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--only", choices=["start", "drafting"])
    options = parser.parse_args()
    path = weights(cache.parse(options.model.removeprefix("local:")), threading.Event())
    with path.open("rb") as file:  # so that the first process does not pay alone for the disk
        while file.read(2**22):
            pass
    with tempfile.TemporaryDirectory() as home:
        rows = []

        def run(folder="/home/ann/notes", tasks=(), child=server.CHILD):
            job = json.dumps([str(path), folder, tasks, str(child)])
            environment, began = os.environ | {"THINKACT_CACHE": home}, time.time()
            output = subprocess.check_output([sys.executable, __file__, job], env=environment)
            result = json.loads(output)
            rows.extend(result["rows"])
            return result | {"first_token": result["first_token"] - began}

        first = run()
        if options.only != "drafting":
            report_starts(first, run(), run(folder="/srv/shop"))
        if options.only != "start":
            source, drafting = server.CHILD.read_text("utf-8"), Path(home, "child.py")
            assert source.count(START) == 1
            drafting.write_text(source.replace(START, DRAFTING + START), "utf-8")
            report_tasks(run(tasks=TASKS)["rows"], run(tasks=TASKS, child=drafting)["rows"])
    prefix, rest = rows[0]["prefix"], sum(row["read"] + row["written"] for row in rows)
    print(f"\n{path.name}: a saved prompt of {prefix} tokens, and {rest} more read and written.")


def report_starts(first, second, elsewhere):
    print("| Process | First token, s | Ratio | Of which loading, s | Ratio without loading |")
    print("|---|--:|--:|--:|--:|")
    for name, each in {"first": first, "second": second, "in another folder": elsewhere}.items():
        total, loading = each["first_token"], each["loading"]
        ratio = total / first["first_token"]
        rest = (total - loading) / (first["first_token"] - first["loading"])
        print(f"| {name} | {total:.2f} | {ratio:.2f} | {loading:.2f} | {rest:.2f} |", flush=True)


def report_tasks(plain, drafted):
    print("\n| Task | Plain, s | Drafting, s | Ratio | Tokens written | Same answer |")
    print("|---|--:|--:|--:|--:|---|")
    for task, one, other in zip(TASKS, plain, drafted, strict=True):
        print(
            f"| {task.split()[0]} | {one['seconds']:.2f} | {other['seconds']:.2f} "
            f"| {other['seconds'] / one['seconds']:.2f} | {one['written']}, {other['written']} "
            f"| {one['answer'] == other['answer']} |"
        )
    one, other = (sum(row["seconds"] for row in rows) for rows in (plain, drafted))
    print(f"| All | {one:.2f} | {other:.2f} | {other / one:.2f} | | |")


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("["):
        work(*json.loads(sys.argv[1]))
    else:
        main()
