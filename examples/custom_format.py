"""Your own prompt template and parser, with an interceptor that logs each call."""

import json
import re
import time

from thinkact import Agent
from thinkact.protocols import Answer, Call, Correction, ReactProtocol

TEMPLATE = """You can use these tools:
{tools}

To use one, reply with one line such as: USE tool_name {"argument": "value"}
You then get a RESULT. When you know the answer, reply with SAY and the answer."""


def parse(reply: str) -> Call | Answer | Correction:
    if use := re.search(r"^USE (\w+).*?(\{.*\})", reply, re.MULTILINE):
        return Call(use[1], json.loads(use[2]))
    if say := re.search(r"^SAY\b:?(.+)", reply, re.MULTILINE | re.DOTALL):
        return Answer(say[1])
    return Correction("Start your reply with USE or SAY.")


async def log_calls(call, context, proceed):
    started = time.perf_counter()
    result = await proceed(call)
    print(f"{call} -> {result} in {time.perf_counter() - started:.3f} s")
    return result


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


agent = Agent(
    tools=[multiply],
    protocol=ReactProtocol(template=TEMPLATE, observation="RESULT {observation}", parser=parse),
    interceptors=[log_calls],
    ask_user=False,
)
print(agent.run("What is 4817 times 2953?").answer)
