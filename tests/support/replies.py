"""The six tools of the reply corpus, and a way to read a reply as the engine does."""

from thinkact.core.model import Completion, ToolSpec, WireCall
from thinkact.core.protocol import ASK_USER, Answer, Brief, Correction
from thinkact.protocols import resolve

STR, INT, FLOAT = {"type": "string"}, {"type": "integer"}, {"type": "number"}
RETRY = {"retry": True}
PROTOCOLS = ["native", "react", "xml", "json", "bracket"]


def shape(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


TOOLS = (
    ToolSpec("get_weather", "The forecast.", shape(["days"], city=STR, days=INT | {"default": 1})),
    ToolSpec("search", "Search the web.", shape(query=STR)),
    ToolSpec("write_file", "Write a file.", shape(path=STR, content=STR)),
    ToolSpec("add", "Add two numbers.", shape(a=FLOAT, b=FLOAT)),
    ToolSpec("now", "The time.", shape()),
    ToolSpec(
        "create_order",
        "Place an order.",
        shape(
            customer=shape(name=STR, email=STR),
            items={"type": "array", "items": shape(sku=STR, qty=INT)},
        ),
    ),
)
BRIEF = Brief(tools=TOOLS)


def read(protocol, chunks, *, wire=(), finish="stop", brief=BRIEF, transcript=()):
    """The reading, and the deltas shown on the way."""
    reader = resolve(protocol).fit(brief).reader(transcript)
    deltas = []
    for chunk in [chunks] if isinstance(chunks, str) else chunks:
        deltas += reader.feed(chunk)
        if reader.done:
            return reader.finish(Completion()), deltas
    calls = tuple(WireCall(name, text, f"w{n}") for n, (name, text) in enumerate(wire))
    return reader.finish(Completion(calls, finish)), deltas


def summary(reading):
    """A reading in the form of the corpus's `expect`."""
    outcome = reading.outcome
    if isinstance(outcome, Correction):
        return RETRY
    if isinstance(outcome, Answer):
        return {"answer": outcome.text}
    if outcome[0].name == ASK_USER:
        return {"ask": outcome[0].arguments["question"]}
    return {"calls": [{"name": call.name, "arguments": call.arguments} for call in outcome]}


def shown(deltas, channel):
    return "".join(text for name, text in deltas if name == channel)


def read_every_way(protocol, text, **options):
    """Read whole, a character at a time, and cut in two at each position. All must agree."""
    whole, _ = read(protocol, text, **options)
    for chunks in [list(text), *([text[:n], text[n:]] for n in range(1, len(text)))]:
        reading, _ = read(protocol, chunks, **options)
        assert summary(reading) == summary(whole), chunks
        assert (reading.thought, reading.written) == (whole.thought, whole.written), chunks
    return summary(whole)


def call(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def search(query):
    return call("search", query=query)


def answer(text):
    return {"answer": text}


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


NOW, CATS = call("now"), search("cats")
BOTH = {"calls": CATS["calls"] + NOW["calls"]}
FORMS = {
    "native": hermes,
    "react": lambda name, arguments: f"Action: {name}\nAction Input: {arguments}",
    "json": lambda name, arguments: f'{{"toolName": "{name}", "params": {arguments}}}',
    "bracket": lambda name, arguments: f"Action: {name}[{arguments}]",
}
SEARCH = {name: form("search", '{"query": "cats"}') for name, form in FORMS.items()}
SEARCH["xml"] = '<action>search("cats")</action>'
CLOCK = {name: form("now", "{}") for name, form in FORMS.items()} | {
    "xml": "<action>now()</action>"
}
ASK = {name: form("ask_user", '{"question": " Where? "}') for name, form in FORMS.items()}
ASK |= {"react": "Request:  Where? ", "xml": '<action>ask_user(" Where? ")</action>'}
FINAL = {"react": "Final Answer: ok", "xml": "<final_answer>ok</final_answer>", "json": "ok"}
FINAL |= {"bracket": "Finish[ok]", "native": "Finish[ok]"}
RESULT = {"xml": "<observation>9</observation>", "native": "<tool_response>9</tool_response>"}
