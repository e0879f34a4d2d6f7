"""Real response bodies from public projects' test data."""

import itertools
import json
import random

import pytest

from support import SHARED
from support.provider import Body, Heard, ask
from thinkact.core import errors
from thinkact.core.messages import Message
from thinkact.core.model import Request, ToolSpec
from thinkact.models.formats import FORMATS
from thinkact.models.providers import PROVIDERS

FOLDER = SHARED / "recordings"
if not FOLDER.is_dir():
    pytest.skip(f"the recorded responses are not in {FOLDER}", allow_module_level=True)

CASES = [json.loads(line) for line in (FOLDER / "index.jsonl").read_text("utf-8").splitlines()]
GOOD = [case for case in CASES if "error" not in case["expect"]]
BAD = [case for case in CASES if "error" in case["expect"] and "tool-use" not in case["file"]]
TOOLS = (ToolSpec("any", "", {}),)


def cases(chosen):
    return pytest.mark.parametrize("case", chosen, ids=[case["file"] for case in chosen])


def body_of(case):
    return (FOLDER / case["file"]).read_bytes()


def check(heard, case):
    expect = case["expect"]
    assert heard.text == expect["text"]
    if "truncated" in case["file"]:
        assert heard.end.finish == "length"
    else:
        assert heard.end.finish == "stop"
        assert heard.calls == [(call["name"], call["arguments"]) for call in expect["calls"]]
    usage = heard.end.usage
    counts = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
    assert counts == (expect["input_tokens"], expect["output_tokens"])


@cases(GOOD)
async def test_a_reply_is_read_and_its_opaque_parts_go_back_to_that_model_only(provider, case):
    provider.add(Body(body_of(case)), "next", "next")
    model = provider.connect(case["format"])
    heard = await ask(model)
    check(heard, case)
    assert not heard.restarts
    assert bool(heard.reasoning) or "reasoning" not in case["file"] or case["expect"]["opaque"]
    if "cache" in case["file"]:
        assert heard.end.usage.cached_tokens > 0
    if case["file"].endswith("-text.sse") and heard.end.raw:
        assert len(json.dumps(heard.end.raw.data)) < 100
    if heard.end.finish == "stop":
        history = [Message("user", "Hi"), *heard.messages(), Message("user", "Go on")]
        await ask(model, *history, tools=TOOLS)
        await ask(provider.connect("vllm:other", api=case["format"]), *history, tools=TOOLS)
        own, other = (json.dumps(request.body) for request in provider.requests[1:])
        for opaque in case["expect"]["opaque"]:
            assert own.count(json.dumps(opaque)) == 1
            assert opaque not in other


def read(case, blocks):
    wire = FORMATS[case["format"]](PROVIDERS["compatible"], "compatible:m", None, {})
    reader, pieces = wire.reader(Request("")), []
    for block in [*blocks, b""]:
        if not reader.ended:
            pieces += reader.feed(block)
    return Heard([*pieces, reader.finish()])


@cases(GOOD)
def test_where_the_bytes_are_split_and_how_lines_end_changes_nothing(case):
    """Straight into the reader, since a socket joins small writes again."""
    body, chance = body_of(case), random.Random(0)
    whole = read(case, [body])
    check(whole, case)
    assert read(case, [body[i : i + 1] for i in range(len(body))]) == whole
    for ending in (b"\n", b"\r\n", b"\r"):
        text = body.replace(b"\r\n", b"\n").replace(b"\n", ending)
        cuts = [0, *sorted(chance.sample(range(1, len(text)), len(text) // 9)), len(text)]
        assert read(case, [text[a:b] for a, b in itertools.pairwise(cuts)]) == whole


@cases(GOOD)
async def test_half_a_stream_is_never_a_reply(provider, case):
    body = body_of(case)
    provider.add(Body(body[: len(body) // 3]))
    with pytest.raises(errors.ModelError, match="cut off"):
        await ask(provider.connect(case["format"], retries=0))


@cases(BAD)
async def test_errors_are_told_apart(provider, case, no_backoff):
    kinds = {
        "context": errors.ContextOverflow,
        "auth": errors.AuthenticationError,
        "stream": errors.QuotaExceeded,
        "rate": errors.ModelError,
    }
    kind = kinds[case["file"].rpartition(".")[0].rpartition("-")[2]]
    provider.default = Body(body_of(case), case["status"])
    with pytest.raises(errors.ModelError) as caught:
        await ask(provider.connect(case["format"], retries=1))
    assert type(caught.value) is kind
    assert len(provider.requests) == (2 if kind is errors.ModelError else 1)


async def test_groqs_failed_call_is_the_models_mistake(provider):
    provider.add(Body((FOLDER / "chat-groq-400-tool-use-failed.json").read_bytes(), 400))
    end = (await ask(provider.connect("groq:m"))).end
    assert (end.finish, end.calls) == ("malformed", ())
    assert "missing properties: 'name'" in end.detail
    assert '"foo": "bar"' in end.detail
