from contextlib import AsyncExitStack, asynccontextmanager

from common import KEY, PROMPT, URL, add, main
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


@asynccontextmanager
async def agent(model, db, limit):
    async with AsyncExitStack() as stack:
        saver = None
        if db:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(db))
        llm = ChatOpenAI(model=model, base_url=URL, api_key=KEY, use_responses_api=False)
        graph = create_agent(llm, [add], checkpointer=saver)

        async def run(session, on_chunk=None):
            start = {"messages": [{"role": "user", "content": PROMPT}]}
            config = {"configurable": {"thread_id": session}}
            if not on_chunk:
                return (await graph.ainvoke(start, config))["messages"][-1].content
            async for mode, item in graph.astream(
                start, config, stream_mode=["messages", "values"]
            ):
                if mode == "messages":
                    on_chunk(item[0].content)
                else:
                    state = item
            return state["messages"][-1].content

        yield run


main(agent)
