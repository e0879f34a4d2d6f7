from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from common import KEY, PROMPT, URL, add, main


@asynccontextmanager
async def agent(model, db, limit):
    store = None
    if db:
        from agno.db.sqlite import SqliteDb

        store = SqliteDb(db_file=db)
    llm = OpenAIChat(id=model, base_url=URL, api_key=KEY)
    bot = Agent(
        id="bench",
        model=llm,
        tools=[add],
        db=store,
        telemetry=False,
        checkpoint="tool-batch" if db else None,
    )

    async def run(session, on_chunk=None):
        if on_chunk:
            async for event in bot.arun(
                PROMPT, session_id=session, stream=True, yield_run_output=True
            ):
                kind = getattr(event, "event", None)
                if kind == "RunContent" and event.content:
                    on_chunk(event.content)
            result = event
        else:
            result = await bot.arun(PROMPT, session_id=session, run_id=f"run-{session}")
        return result.content

    yield run
    if store:
        store.db_engine.dispose()


main(agent)
