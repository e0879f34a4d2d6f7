"""A coordinator with two sub-agents. Their steps show in its stream."""

from thinkact import Agent


def get_product(name: str) -> dict:
    """A product's facts, from the catalogue."""
    return {"name": name, "battery": "30 hours", "weight": "180 g", "price": "$59"}  # made up


researcher = Agent(
    name="researcher", instructions="Looks up the facts about a product.", tools=[get_product]
)
translator = researcher.replace(
    name="translator", instructions="Translates an English sentence into Chinese.", tools=[]
)
coordinator = researcher.replace(
    name="coordinator",
    instructions="Ask the researcher. Then give its whole answer to the translator, and finish.",
    tools=[researcher, translator],
    ask_user=False,
)

for event in coordinator.stream("Find out about the Trail headphones, and tell me in Chinese."):
    indent = "    " * event.thread_id.count("/")
    if event.type == "call_started":
        print(f"{indent}{event.call}")
    elif event.type == "answer":
        print(f"{indent}{event.answer}")
