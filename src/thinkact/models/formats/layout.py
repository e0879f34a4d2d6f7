"""A reply made of blocks, stored without the text and arguments that its `Message` holds anyway.

A layout is a list of slots. Each has the `block`, less those parts. A text slot also has `text`,
which is None when it was the only one; a call slot has `call`, the provider's id.
"""

from __future__ import annotations

from collections.abc import Callable

from thinkact.core.messages import Call, Json
from thinkact.models.formats.history import AssistantTurn


def without_lone_text(layout: list[Json]) -> list[Json]:
    texts = [slot for slot in layout if "text" in slot]
    if len(texts) == 1:
        texts[0]["text"] = None
    return layout


def fill(
    layout: list[Json],
    turn: AssistantTurn,
    text_block: Callable[[Json, str], Json],
    call_block: Callable[[Json, str, Call], Json],
) -> list[Json | None]:
    """The blocks to send, with None for a slot that is now empty. The turn has the last word."""
    texts = [slot["text"] or "" for slot in layout if "text" in slot]
    if "".join("".join(texts).split()) != "".join(turn.text.split()):
        texts = [turn.text] + [""] * len(texts)
    calls = dict(turn.calls)
    unplaced = turn.text if not any("text" in slot for slot in layout) else ""
    blocks: list[Json | None] = []
    for slot in layout:
        if "text" in slot:
            text = texts.pop(0)
            blocks.append(text_block(slot["block"], text) if text.strip() else None)
        elif "call" in slot:
            sent = next((i for i, call in calls.items() if call.wire_id == slot["call"]), None)
            blocks.append(call_block(slot["block"], sent, calls.pop(sent)) if sent else None)
        else:
            blocks.append(slot["block"])
    if unplaced:
        blocks.append(text_block({}, unplaced))
    return blocks + [call_block({}, sent, call) for sent, call in calls.items()]
