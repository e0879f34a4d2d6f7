"""Grammars, on the real engine, with a model too small to follow a format by itself."""

from dataclasses import replace

import pytest
from llguidance import LLMatcher, LLTokenizer

from support.local import TINY, gguf_file, reply
from support.replies import BRIEF, TOOLS, read, shape
from thinkact import Call, Message, connect
from thinkact.core.model import Profile, ToolSpec
from thinkact.core.protocol import Answer, Brief
from thinkact.protocols import (
    BracketProtocol,
    JsonProtocol,
    ReactProtocol,
    SmallProtocol,
    XmlProtocol,
)
from thinkact.protocols.listing import value
from thinkact.protocols.literals import read_json

PLAIN = [XmlProtocol, JsonProtocol, BracketProtocol]
each_kind = pytest.mark.parametrize("kind", [ReactProtocol, *PLAIN])
each_plain_kind = pytest.mark.parametrize("kind", PLAIN)
ZIG = '{"verdict": "zig"}'
ABLE = Profile(grammar=True)
VERDICT = shape(verdict={"enum": ["zig", "zag"]}) | {"additionalProperties": False}


@pytest.fixture
async def model():
    model = connect(f"local:{gguf_file(TINY)}", max_tokens=80, temperature=0)
    yield model
    await model.aclose()


@each_kind
def test_a_grammar_needs_both_the_switch_and_an_able_model(kind):
    def grammar(protocol, profile, last=False):
        return protocol.fit(replace(BRIEF, profile=profile)).request((), last=last).grammar

    assert grammar(kind(), ABLE) is None
    assert grammar(kind(grammar=True), Profile()) is None
    assert "search" in grammar(kind(grammar=True), ABLE)
    assert "search" not in grammar(kind(grammar=True), ABLE, last=True)


NUMBER = {"type": "integer"}
PAGES = ToolSpec("pages", "", {"properties": dict.fromkeys(["a", "$top", "page[size]"], NUMBER)})


@pytest.mark.parametrize(
    ("kind", "text", "meant"),
    [
        (XmlProtocol, "<final_answer>a</figure> <</final_answer>", "a</figure> <"),
        (XmlProtocol, "<final_answer>a</final_answer>b</final_answer>", None),
        (XmlProtocol, "<action>pages()</action>", {}),
        (XmlProtocol, "<action>pages($top=1)</action>", {"$top": 1}),
        (XmlProtocol, "<action>pages(a=1, page[size]=2)</action>", {"a": 1, "page[size]": 2}),
        (XmlProtocol, "<action>pages(, $top=1)</action>", None),
        (BracketProtocol, "Finish[a[b[c]]]", "a[b[c]]"),
        (BracketProtocol, 'Action: pages[{"$top": 1}]', {"$top": 1}),
        (JsonProtocol, "a\n\nb", "a\n\nb"),
        (JsonProtocol, '{"toolName": "pages", "params": {"$top": 1}}', {"$top": 1}),
        (ReactProtocol, "Final Answer: a\nb", "a\nb"),
        (ReactProtocol, 'Action: pages\nAction Input: {"$top": 1}', {"$top": 1}),
    ],
)
def test_a_grammar_allows_a_whole_reply_that_is_read_as_it_was_meant(kind, text, meant):
    protocol, brief = kind(grammar=True), Brief(tools=(PAGES,), profile=ABLE)
    grammar = protocol.fit(brief).request((), last=False).grammar
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    allowed = matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()
    assert allowed == (meant is not None)
    if allowed:
        outcome = read(protocol, text, brief=brief)[0].outcome
        assert (outcome.text if isinstance(outcome, Answer) else outcome[0].arguments) == meant


def allows(schema, text):
    grammar = f"start: {value(schema)}"
    assert LLMatcher.validate_grammar(grammar) == ""
    return LLMatcher(LLTokenizer("byte"), grammar, log_level=0).consume_tokens(list(text.encode()))


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!b)a",
        r"(?<!b)a",
        r"[^]",
        r"\ba",
        r"(a)\1?",
        r"a\Z",
        r"/^a$/i",
        r"(^a|b$)c?",
        r"a{,3}",
        r"[[a]",
        r"(?m)^a$",
    ],
)
def test_a_pattern_that_llguidance_cannot_read_costs_only_itself(pattern):
    field = {"type": "string", "pattern": pattern}
    schema = shape(pattern={"anyOf": [field, {"type": "null"}]})
    assert allows(schema, '{"pattern": "a"}')
    assert not allows(schema, '{"pattern": 1}')
    keyed = {"type": "object", "patternProperties": {pattern: {}}, "additionalProperties": False}
    assert allows(keyed, '{"a": 1}')


@pytest.mark.parametrize("pattern", [r"^[A-Z]-\d{2,4}$", r"^(?:A|B)\-[\w.]+?$", "^x$|^A-12$"])
def test_a_plain_pattern_still_binds(pattern):
    schema = {"type": "string", "pattern": pattern}
    assert (allows(schema, '"A-12"'), allows(schema, '"12"')) == (True, False)


@pytest.mark.slow
@each_plain_kind
async def test_each_move_of_a_grammar_is_read_as_that_move(kind, model):
    """The model is steered into each move in turn, since left alone it would always pick one."""
    protocol = kind(grammar=True)
    brief = Brief(tools=TOOLS, output=VERDICT, profile=ABLE)
    request = protocol.fit(brief).request([Message("user", "Hi")], last=False)
    request = replace(request, system="Be brief.")
    _, _, *rules = request.grammar.split("\n")
    moves = [rule.partition(":")[0] for rule in rules if rule[0] == "m"]
    seen = set()
    for move in moves:
        grammar = "\n".join([f"start: {move}", *rules])
        text, completion = await reply(model, replace(request, grammar=grammar))
        if completion.finish == "length":  # it rambled inside a string
            continue
        outcome = read(protocol, text, brief=brief)[0].outcome
        if isinstance(outcome, Answer):
            assert read_json(outcome.text)["verdict"] in ("zig", "zag"), text
            seen.add("answer")
        else:
            seen.add(outcome[0].name)
    assert seen >= {"answer", "now", "add", "get_weather"}


@pytest.mark.slow
@each_kind
async def test_a_plain_answer_is_allowed(kind, model):
    protocol = kind(grammar=True)
    dialect = protocol.fit(replace(BRIEF, profile=ABLE))
    request = dialect.request([Message("user", "What is the capital of France?")], last=True)
    text, _ = await reply(model, replace(request, system="Be brief."))
    assert isinstance(read(protocol, text)[0].outcome, Answer)


@pytest.mark.slow
@each_plain_kind
@pytest.mark.parametrize("calls", [(), (Call("add", {"a": 7, "b": 8}),)])
async def test_a_whole_grammar_lets_the_model_choose(kind, calls, model):
    """Shown one reply again and again, the model copies it unless the grammar is in its way."""
    protocol = kind(grammar=True)
    brief = Brief(tools=TOOLS, output=VERDICT, profile=ABLE)
    dialect = protocol.fit(brief)
    example = Message("assistant", "" if calls else ZIG, calls)
    messages = dialect.render([Message("user", "Again"), example] * 4 + [Message("user", "Again")])
    text, _ = await reply(model, replace(dialect.request(messages, last=False), system="Repeat."))
    outcome = read(protocol, text, brief=brief)[0].outcome
    if calls:
        assert isinstance(outcome, tuple), text
        assert outcome[0].name == "add"
    else:
        assert "verdict" in read_json(outcome.text)


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 5])
async def test_the_engine_keeps_to_the_grammar_of_small(copies):
    """It drops a grammar that is too much for it without an error, and the model then runs free."""
    tools = tuple(replace(t, name=f"{t.name}{n}") for t in TOOLS for n in range(copies))
    dialect = SmallProtocol().fit(Brief(tools=tools, output=VERDICT, profile=ABLE))
    request = dialect.request(dialect.render([Message("user", "Add 7 and 8.")]), last=False)
    model = connect(f"local:{gguf_file(TINY)}", max_tokens=150, temperature=0)
    text, _ = await reply(model, replace(request, system="Be brief."))
    await model.aclose()
    matcher = LLMatcher(LLTokenizer("byte"), request.grammar)
    assert text.startswith("Thought: The user")
    assert matcher.consume_tokens(list(text.encode())), text
