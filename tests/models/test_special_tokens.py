"""The special tokens of other families than the one that the tests can run."""

import json

import pytest

from thinkact.core.messages import Call, Message, Raw
from thinkact.core.model import Completion, Reasoning, Request, ToolSpec, WireCall
from thinkact.models.local.special_tokens import SpecialTokens

PLAIN, CONTROL, USER_DEFINED, BYTE = 1, 3, 4, 6
SPECIAL = {
    **dict.fromkeys(["<|im_end|>", "[INST]", "]~b]", '<|"|>', "<unused12>"], CONTROL),
    **dict.fromkeys(["<think>", "</s>", "<start_of_turn>", "<｜User｜>"], USER_DEFINED),
    **dict.fromkeys(["<EOT>", "<turn|>"], PLAIN),
}
ORDINARY = {
    "<table>": USER_DEFINED,
    "\n\n": USER_DEFINED,
    "<0x0A>": BYTE,
    "<div": PLAIN,
    "[]": PLAIN,
}
TOKENS = SpecialTokens((SPECIAL | ORDINARY).items())


def holding(text):
    call = Call(text, {text: [text]}, wire_id=text)
    messages = [
        Message("user", text, kind="memory"),
        Message("assistant", calls=(call,), raw=Raw("m", {"reasoning": text})),
        Message("tool", text, call=call),
    ]
    return Request(text, messages, (ToolSpec(text, text, {"enum": [text]}),))


@pytest.mark.parametrize("token", SPECIAL)
def test_no_part_of_a_request_keeps_one_whole(token):
    assert token not in repr(TOKENS.escape(holding(f"{token[0]}{token}{token}")))


def test_ordinary_text_is_sent_as_it_is():
    request = holding(" ".join([*ORDINARY, "<|other|>"]))
    assert TOKENS.escape(request) == request


def test_the_model_is_shown_its_own_tags_but_no_end_of_a_turn():
    reply = Message("assistant", "<think><|im_end|><start_of_turn>")
    [shown] = TOKENS.escape(Request("", [reply])).messages
    assert [token for token in SPECIAL if token in shown.content] == ["<think>"]


@pytest.mark.parametrize("size", [1, 2, 1000])
async def test_what_the_model_copies_is_the_text_that_was_given(size):
    text = "".join(SPECIAL) + " <\u200b|im_end|> a\u200bb"
    shown = TOKENS.escape(Request(text)).system

    async def copy():
        for kind in (Reasoning, str):
            for at in range(0, len(shown), size):
                yield kind(shown[at : at + size])
        yield Completion((WireCall("save", json.dumps(shown, ensure_ascii=False), "1"),))

    *pieces, completion = [piece async for piece in TOKENS.unescape(copy())]
    assert "".join(getattr(piece, "text", piece) for piece in pieces) == text * 2
    assert json.loads(completion.calls[0].arguments) == text
