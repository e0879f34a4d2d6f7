"""How fast replies are read: ordinary steps, and huge or hostile replies.

Run `python benchmarks/readers.py`. Times are CPU time, so other load matters little. It exits
with 1 if any huge reply takes a second or more.
"""

import json
import sys
import time

from thinkact.core.model import Completion, ToolSpec, WireCall
from thinkact.core.protocol import Brief
from thinkact.protocols import resolve

SIZE = 10_000_000
CHUNK = 16
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
BRIEF = Brief(tools=(ToolSpec("search", "Search the web.", SCHEMA),))
CALLS = {
    "native": '<tool_call>{"name": "search", "arguments": {"query": @}}</tool_call>\n',
    "react": 'Action: search\nAction Input: {"query": @}\n',
    "xml": "<action>search(@)</action>\n",
    "json": '{"toolName": "search", "params": {"query": @}}\n',
    "bracket": 'Action: search[{"query": @}]\n',
}
ANSWERS = {"react": "Final Answer: ", "xml": "<final_answer>"}
FILLERS = ["word ", "\n", "\\d", "`", "[", "1,", "Thought: a\n", "{'a': 1}\n", "<tool_call> "]


def replies(protocol, size):
    head, tail = CALLS[protocol].split("@")
    yield "nested brackets", head + "[" * 10_000 + "]" * 10_000 + tail
    yield "many calls", (head + '"x"' + tail) * (size // len(head + tail))
    for filler in FILLERS:
        body = filler * (size // len(filler))
        yield f"text of {filler!r}", "So " + body
        yield f"answer of {filler!r}", ANSWERS.get(protocol, "Finish[") + body
        yield f"string of {filler!r}", f'{head}"{body}"{tail}'
        yield f"list of {filler!r}", f"{head}[{body}]{tail}"


def seconds(dialect, chunks):
    start = time.process_time()
    reader = dialect.reader(())
    for chunk in chunks:
        reader.feed(chunk)
        if reader.done:
            break
    reader.finish(Completion())
    return time.process_time() - start


def microseconds(step, count=20_000):
    step()
    start = time.process_time()
    for _ in range(count):
        step()
    return (time.process_time() - start) / count * 1e6


def ordinary():
    arguments = '{"query": "tides"}'
    unit = microseconds(lambda: json.loads(arguments))
    native, react = resolve("native").fit(BRIEF), resolve("react").fit(BRIEF)
    completion = Completion((WireCall("search", arguments, "1"),))
    call = CALLS["react"].replace("@", '"tides"')
    times = {
        "native call": microseconds(lambda: native.reader(()).finish(completion)),
        "react call": microseconds(lambda: seconds(react, [call]), 2000),
        "fit again": microseconds(lambda: resolve("react").fit(BRIEF)),
    }
    for name in CALLS:
        chunks = [" word"] * 100_000
        times[f"{name} chunk"] = seconds(resolve(name).fit(BRIEF), chunks) / len(chunks) * 1e6
    print(f"json.loads of the same arguments: {unit:.1f} µs")
    for name, took in times.items():
        print(f"{name:14} {took:6.1f} µs {took / unit:6.1f}x")


def huge():
    """Replies just under the length limit are tried too: they are read to their end."""
    worst = 0.0
    for protocol in CALLS:
        dialect, times = resolve(protocol).fit(BRIEF), []
        for size in (SIZE, 2_000_000):
            for name, text in replies(protocol, size):
                chunks = (text[n : n + CHUNK] for n in range(0, len(text), CHUNK))
                times.append((seconds(dialect, [text]), f"{name}, {size:,} whole"))
                times.append((seconds(dialect, chunks), f"{name}, {size:,} in chunks"))
        times.sort(reverse=True)
        worst = max(worst, times[0][0])
        print(f"{protocol}: median {times[len(times) // 2][0]:.2f} s of {len(times)}; slowest:")
        print("\n".join(f"  {took:.2f} s  {name}" for took, name in times[:3]), flush=True)
    return worst


if __name__ == "__main__":
    ordinary()
    sys.exit(huge() >= 1)
