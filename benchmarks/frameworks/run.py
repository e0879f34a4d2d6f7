"""Process CPU of thinkact, five frameworks and a bare loop, against one scripted server.

Usage: python benchmarks/frameworks/run.py [--repeats N] [--chart FILE.svg] [NAME ...]

Needs Linux and uv. Each contender gets an environment of its own under the temp folder.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from chart import draw, figure
from environments import CONTENDERS, ENVIRONMENT, HERE, install, python

# name: (task, model, with SQLite)
WORK = {
    "cold": ("cold", "steps-1", False),
    "steps20": ("steps", "steps-20", False),
    "steps200": ("steps", "steps-200", False),
    "chunks": ("stream", "chunks-2000", False),
    "concurrent": ("concurrent", "steps-5-50", False),
    "saved20": ("steps", "steps-20", True),
    "saved200": ("steps", "steps-200", True),
}
ROWS = [  # heading, work, field, divisor
    ("Cold start, through a one-step run (s)", "cold", "cpu", 1),
    ("A step, in a 20-step run (ms)", "steps20", "cpu", 0.02),
    ("A step, in a 200-step run (ms)", "steps200", "cpu", 0.2),
    ("A streamed chunk (µs)", "chunks", "cpu", 0.002),
    ("200 concurrent runs of 5 steps (s)", "concurrent", "cpu", 1),
    ("Their peak memory (MiB)", "concurrent", "rss", 2**20),
    ("A step saved to SQLite, at 20 steps (ms)", "saved20", "cpu", 0.02),
    ("A step saved to SQLite, at 200 steps (ms)", "saved200", "cpu", 0.2),
    ("Disk, for those 200 steps (KB)", "saved200", "disk", 1000),
    ("Install size (MiB)", "install", "size", 2**20),
]


def drive(name, task, model, saved):
    with tempfile.TemporaryDirectory() as folder:
        command = [python(name), HERE / "drivers" / f"with_{name}.py", task, model]
        command += [f"{folder}/state.db"] * saved
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=ENVIRONMENT, text=True, **pipes) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{name} failed at {task} {model}:\n{output[-2000:]}")
        disk = sum(file.stat().st_size for file in Path(folder).iterdir())
    timed = json.loads([line for line in output.splitlines() if line.startswith('{"cpu"')][-1])
    cpu = usage.ru_utime + usage.ru_stime if task == "cold" else timed["cpu"]
    return {"cpu": cpu, "rss": usage.ru_maxrss * 1024, "disk": disk}


def measure(names, repeats):
    """Medians over fresh processes. Contenders take turns, so that drift hits them alike."""
    results = {name: {"install": install(name)} for name in names}
    for name in names:
        drive(name, *WORK["cold"])  # fills the page cache
    for work, (task, model, saved) in WORK.items():
        able = [name for name in names if not saved or CONTENDERS[name][1] is not None]
        rounds = [{name: drive(name, task, model, saved) for name in able} for _ in range(repeats)]
        for name in able:
            rows = [round_[name] for round_ in rounds]
            results[name][work] = {k: statistics.median(row[k] for row in rows) for k in rows[0]}
        print(f"measured {work}", file=sys.stderr)
    return {
        heading: {name: got[work][field] / by for name, got in results.items() if work in got}
        for heading, work, field, by in ROWS
    }


def lead(row):
    """The best peer's figure over ours."""
    peers = [value for name, value in row.items() if name not in ("thinkact", "bare_loop")]
    return f"{min(peers) / row['thinkact']:.1f}" if peers and "thinkact" in row else ""


def print_table(table, names):
    labels = " | ".join(name.replace("_", " ") for name in names)
    print(f"| Work | {labels} | Best peer ÷ thinkact |")
    print(f"|---{'|--:' * (len(names) + 1)}|")
    for heading, *_ in ROWS:
        row = table[heading]
        cells = [figure(row[name]) if name in row else "" for name in names]
        print(f"| {' | '.join([heading, *cells, lead(row)])} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CONTENDERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    names = options.names or list(CONTENDERS)
    if unknown := set(names) - set(CONTENDERS):
        parser.error(f"unknown: {', '.join(unknown)}")
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            ENVIRONMENT["BENCHMARK_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            table = measure(names, options.repeats)
        finally:
            server.kill()
    print_table(table, names)
    if options.chart:
        charted = [heading for heading, _, field, *_ in ROWS if field == "cpu"]
        options.chart.write_text(draw({h: table[h] for h in charted[:5] + charted[-1:]}), "utf-8")


if __name__ == "__main__":
    main()
