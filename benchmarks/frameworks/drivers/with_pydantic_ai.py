from contextlib import asynccontextmanager

from common import KEY, PROMPT, URL, add, main
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def agent(model, db, limit):
    capabilities = []
    if db:  # pydantic-ai-slim has no SQLite store; this one is in its makers' add-on
        from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence

        store = SqliteStepStore(database=db)
        capabilities.append(StepPersistence(store=store))
    llm = OpenAIChatModel(model, provider=OpenAIProvider(base_url=URL, api_key=KEY))
    bot = Agent(llm, tools=[add], capabilities=capabilities)
    limits = UsageLimits(request_limit=limit) if limit else None

    async def run(session, on_chunk=None):
        if not on_chunk:
            return (await bot.run(PROMPT, conversation_id=session, usage_limits=limits)).output
        async with bot.run_stream(PROMPT) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                on_chunk(text)
            return await result.get_output()

    yield run


main(agent)
