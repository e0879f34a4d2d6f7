"""What the memory's tests share."""

import json
from datetime import datetime, timedelta

from thinkact import Agent
from thinkact.testing import ScriptedModel

TOPICS = [("dog", "puppy", "狗"), ("car", "vehicle", "车"), ("tea", "drink", "茶")]


def by_topic(texts):
    """An embedding function that knows three subjects."""
    return [[sum(word in text for word in words) for words in TOPICS] for text in texts]


def contents(entries):
    return [entry.content for entry in entries]


def turn(memory, message, *replies, tools=(), **options):
    """Run one turn on a new agent. Returns all that the model saw in its last request."""
    model = ScriptedModel(replies or ["OK."])
    Agent(model, tools=tools, memory=memory).run(message, **options)
    return "\n".join(message.content for message in model.requests[-1].messages)


def load(memory, folder, texts, *, user=None, start=datetime(2025, 1, 1)):
    """Import texts as a user's messages, a second apart."""
    items = [
        {"role": "user", "content": text, "timestamp": str(start + timedelta(seconds=index))}
        for index, text in enumerate(texts)
    ]
    file = folder / "load.json"
    file.write_text(json.dumps(items))
    return memory.import_json(file, user=user)
