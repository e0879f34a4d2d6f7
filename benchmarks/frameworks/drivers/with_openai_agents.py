from contextlib import asynccontextmanager

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from common import KEY, PROMPT, URL, add, main
from openai import AsyncOpenAI

set_tracing_disabled(True)


@asynccontextmanager
async def agent(model, db, limit):
    llm = OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=URL, api_key=KEY))
    bot = Agent(name="bench", model=llm, tools=[function_tool(add)])
    options = {"max_turns": limit} if limit else {}

    async def run(session, on_chunk=None):
        if on_chunk:
            result = Runner.run_streamed(bot, PROMPT)
            async for event in result.stream_events():
                if (
                    event.type == "raw_response_event"
                    and event.data.type == "response.output_text.delta"
                ):
                    on_chunk(event.data.delta)
            return result.final_output
        store = SQLiteSession(session, db) if db else None
        try:
            return (await Runner.run(bot, PROMPT, session=store, **options)).final_output
        finally:
            if store:
                store.close()

    yield run


main(agent)
