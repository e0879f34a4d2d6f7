from contextlib import asynccontextmanager

from common import KEY, PROMPT, URL, add, main

from thinkact import Agent, Limits, connect


@asynccontextmanager
async def agent(model, db, limit):
    llm = connect(f"compatible:{model}", base_url=URL, api_key=KEY)
    bot = Agent(llm, tools=[add], journal=db, limits=Limits(steps=limit) if limit else Limits())

    async def run(session, on_chunk=None):
        if not on_chunk:
            return (await bot.arun(PROMPT, thread=session)).answer
        async for event in bot.astream(PROMPT, thread=session):
            if event.type == "delta" and event.channel == "text":
                on_chunk(event.text)
        return event.result.answer

    yield run
    await bot.aclose()


main(agent)
