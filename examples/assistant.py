"""A personal assistant with long-term memory: the time first, then flights and a calendar.

Each run has a new thread, so all that the second knows of the first comes from the memory.
"""

import datetime

from thinkact import Agent, Memory

calendar = []


def get_time() -> str:
    """The date and time now."""
    return f"{datetime.datetime.now():%A %Y-%m-%d %H:%M}"


def search_flights(origin: str, destination: str, date: datetime.date) -> list[dict]:
    """Flights between two cities on a day."""
    flights = [("TA101", "08:00", 120), ("TA205", "19:30", 95)]  # made up
    return [{"flight": n, "leaves": f"{date} {at}", "dollars": price} for n, at, price in flights]


def add_to_calendar(title: str, start: datetime.datetime) -> str:
    """Put an event in the user's calendar."""
    calendar.append(f"{start:%Y-%m-%d %H:%M} {title}")
    return "Added."


agent = Agent(
    tools=[get_time, search_flights, add_to_calendar],
    instructions="You are a personal assistant. Get the time before you work with dates.",
    memory=Memory("assistant-memory.db"),
    ask_user=False,
    listeners=[lambda event: event.type == "call_started" and print(f"  [{event.call}]")],
)
for message in [
    "Just so you know, I live in Beijing.",
    "Find the cheapest flight from my city to Shanghai tomorrow, and put it in my calendar.",
]:
    print(f"> {message}")
    print(agent.run(message, user="li").answer)
print("Calendar:", calendar)
