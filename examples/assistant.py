"""A personal assistant that remembers, looks things up, and keeps its word.

Each message has a new thread, so all that one knows of the others comes from the memory.
For the web search, set TAVILY_API_KEY, or name another provider below.
"""

import asyncio
import os

from thinkact import Agent, Memory, Runner
from thinkact.toolsets import Reminders, Search

search = [Search("tavily")] if "TAVILY_API_KEY" in os.environ else []
agent = Agent(
    tools=[Reminders(), *search],
    instructions="You are a personal assistant. Remember facts about the user. Answer briefly.",
    memory=Memory("assistant-memory.db"),
    journal="assistant.db",  # so that reminders outlast this process
    ask_user=False,
    listeners=[lambda event: event.type == "call_started" and print(f"  [{event.call}]")],
)


async def main():
    notices = asyncio.Queue()  # for a phone, use notify=[{"li": "tgram://TOKEN/CHAT"}]
    async with agent, Runner(agent, notify=[notices.put]) as runner:
        for message in [
            "Just so you know, I have moved from Beijing to Hangzhou.",
            "What is on in my city this weekend?" if search else "Which city do I live in?",
            "Remind me in ten seconds to take the tea off.",
        ]:
            print(f"> {message}")
            thread = await runner.asubmit(message, user="li", timezone="Asia/Shanghai")
            print((await runner.aresult(thread)).answer)
        notice = await asyncio.wait_for(notices.get(), 600)
        print(f"{notice.title} for {notice.user}: {notice.text}")


asyncio.run(main())
