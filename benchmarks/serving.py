"""One `thinkact serve` process under many streaming conversations, then killed under that load.

    python benchmarks/serving.py [--conversations 1000]

Everything is on loopback, and the journal is SQLite. The model is a script behind a Chat
Completions endpoint in this process: it calls a tool that has an effect, then streams an answer
made of the conversation's own name. It exits with 1 if any check fails. Linux only.
"""

import argparse
import asyncio
import json
import os
import random
import re
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web

CHUNKS = 40
MAX_MEGABYTES = 400
MAX_SECONDS = 240
AGENT = '''
import asyncio, os
from thinkact import Agent, connect

async def charge(account: str) -> str:
    """Charge an account."""
    with open("effects", "a") as effects:
        print(account, file=effects)
    await asyncio.sleep(0.2)
    return "charged"

agent = Agent(connect("compatible:script", base_url=os.environ["SCRIPT_URL"]), tools=[charge])
'''


def answer_for(name):
    return [f"{name}:{index};" for index in range(CHUNKS)]


class Script:
    """It stops half way through each answer, until `gather` answers are under way at once."""

    def __init__(self, gather):
        self.gather, self.answering, self.gathered = gather, 0, asyncio.Event()

    async def complete(self, request):
        reply = web.StreamResponse(headers={"content-type": "text/event-stream"})

        async def send(delta, finish=None):
            chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
            await reply.write(f"data: {json.dumps(chunk)}\n\n".encode())

        with suppress(ConnectionError):
            messages = (await request.json())["messages"]
            said = next(message["content"] for message in messages if message["role"] == "user")
            name = said.split()[-1]  # it follows the date
            await reply.prepare(request)
            if messages[-1]["content"] == "charged":
                await self._answer(name, send)
            else:  # also after an interrupted call, which the engine must then not repeat
                await asyncio.sleep(
                    random.Random(name).uniform(0, 6)
                )  # so that a kill hits all stages
                function = {"name": "charge", "arguments": json.dumps({"account": name})}
                call = {"index": 0, "id": "1", "type": "function", "function": function}
                await send({"tool_calls": [call]}, "tool_calls")
            await reply.write(b"data: [DONE]\n\n")
        return reply

    async def _answer(self, name, send):
        for index, text in enumerate(answer_for(name)):
            await send({"content": text})
            await asyncio.sleep(0.05)
            if index == CHUNKS // 2:
                self.answering += 1
                if self.answering >= self.gather:
                    self.gathered.set()
                await self.gathered.wait()
        await send({}, "stop")


@asynccontextmanager
async def served(folder, model_url):
    arguments = ["--agent", "shop:agent", "--journal", "journal.db"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("THINKACT_")}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "thinkact", "serve", "--port", "0", "--json", *arguments),
        cwd=folder,
        env=env | {"XDG_DATA_HOME": str(folder), "SCRIPT_URL": model_url},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        url = json.loads(await process.stdout.readline())["url"]
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as client:
            yield process, client
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def converse(client, name, accepted):
    """Whether the stream held this conversation's answer, and nothing of another's."""
    body, text, event = {"conversationId": name, "message": name, "stream": True}, "", {}
    with suppress(aiohttp.ClientError):
        async with client.post("/chat", json=body) as reply:
            async for line in reply.content:
                if line.startswith(b"data: "):
                    accepted.add(name)
                    event = json.loads(line[6:])
                    text += event["text"] if event.get("channel") == "text" else ""
                    if event.get("thread_id", name) != name:
                        return False
    return text == event.get("answer") == "".join(answer_for(name))


def effects_in(folder):
    return Counter((folder / "effects").read_text().split())


async def hold(folder, model_url, count):
    names = [f"held{number}" for number in range(count)]
    async with served(folder, model_url) as (process, client):
        idle, began = peak_megabytes(process), time.monotonic()
        right = sum(await asyncio.gather(*(converse(client, name, set()) for name in names)))
        peak, seconds = peak_megabytes(process), time.monotonic() - began
        busy = processor_seconds(process)
    print(f"held {count} streams at once: {right} right, {count - right} wrong, {seconds:.0f} s")
    print(f"  peak memory {peak:.0f} MB, from {idle:.0f} MB idle; {busy:.0f} s of processor time")
    return right == count and peak < MAX_MEGABYTES and effects_in(folder) == Counter(names)


async def kill_and_restart(folder, model_url, count):
    names, accepted = [f"killed{number}" for number in range(count)], set()
    (folder / "effects").write_text("")
    async with served(folder, model_url) as (process, client):
        streams = asyncio.gather(*(converse(client, name, accepted) for name in names))
        while len(effects_in(folder)) < count // 2:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        process.kill()
        ended, began = sum(await streams), time.monotonic()
    async with served(folder, model_url) as (process, client):
        while (await get(client, "/threads?status=unfinished&limit=1"))["threads"]:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        seconds, effects = time.monotonic() - began, effects_in(folder)
        ends = Counter([await end_of(client, name, effects) for name in accepted])
    twice = sum(times > 1 for times in effects.values())
    print(f"killed with {len(accepted)} accepted and {ended} ended; at rest {seconds:.0f} s later")
    print(f"  {dict(ends)}; effects that happened twice: {twice}")
    return not (twice or ends["wrong"])


async def get(client, path):
    async with client.get(path) as reply:
        return await reply.json()


async def end_of(client, name, effects):
    thread = await get(client, f"/threads/{name}")
    if thread.get("status") == "answered" and effects[name]:
        right = thread["messages"][-1]["content"] == "".join(answer_for(name))
        return "answered" if right else "wrong"
    kinds = [pending["kind"] for pending in thread.get("pending", ())]
    return "waiting for approval" if kinds == ["approval"] else "wrong"


async def main(count):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", Script(count).complete)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "shop.py").write_text(AGENT)
            async with asyncio.timeout(MAX_SECONDS):
                return all([await phase(folder, url, count) for phase in (hold, kill_and_restart)])
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=1000)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    sys.exit(not asyncio.run(main(parser.parse_args().conversations)))
