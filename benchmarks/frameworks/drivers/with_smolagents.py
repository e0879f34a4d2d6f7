"""smolagents is synchronous and its agents are stateful: one thread and one agent per run."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from common import KEY, PROMPT, URL, add_sync, main
from smolagents import ChatMessageStreamDelta, LogLevel, OpenAIModel, ToolCallingAgent, tool


@tool
def add(a: int, b: int) -> str:
    """Add two integers.

    Args:
        a: First number.
        b: Second number.
    """
    return add_sync(a, b)


@asynccontextmanager
async def agent(model, db, limit):
    llm = OpenAIModel(model, api_base=URL, api_key=KEY)
    options = {"max_steps": limit} if limit else {}

    def run_sync(on_chunk):
        bot = ToolCallingAgent(
            [add], llm, verbosity_level=LogLevel.OFF, stream_outputs=bool(on_chunk), **options
        )
        if not on_chunk:
            return str(bot.run(PROMPT))
        for event in bot.run(PROMPT, stream=True):
            if isinstance(event, ChatMessageStreamDelta) and event.tool_calls:
                on_chunk(event.tool_calls[0].function.arguments)
        return str(event.output)

    with ThreadPoolExecutor(200) as pool:

        async def run(session, on_chunk=None):
            return await asyncio.wrap_future(pool.submit(run_sync, on_chunk))

        yield run


main(agent)
