"""The agent that chaos.py's workers run. It writes to files in their current folder."""

import asyncio
import os
import random
import time

from thinkact import Agent, Call, Context
from thinkact.testing import ScriptedModel

STEPS = 5


def note(file, *words):
    with open(file, "a") as lines:
        lines.write(" ".join(map(str, words)) + "\n")


async def act(step: int, context: Context) -> str:
    """Have an effect that must not happen twice."""
    await asyncio.sleep(random.uniform(0, 0.1))
    note("effects", context.thread_id, step)
    await asyncio.sleep(random.uniform(0, 0.1))
    return "done"


def next_reply(request):
    """The worst case: a model that asks again for a call whose outcome is unknown."""
    done = sum(message.role == "tool" and not message.failed for message in request.messages)
    return Call("act", {"step": done}) if done < STEPS else "All done."


class SlowModel(ScriptedModel):
    async def stream(self, request):
        await asyncio.sleep(random.uniform(0.1, 0.3))
        async for piece in super().stream(request):
            yield piece


def trace(event):
    note("trace", event.thread_id, event.type, os.getpid(), time.time())


agent = Agent(SlowModel(next_reply), tools=[act], listeners=[trace], name="chaos")
