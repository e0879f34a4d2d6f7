"""Values that no shape gives away: sums of money, times and names with nothing to go on."""

from __future__ import annotations

import re
from decimal import Decimal
from itertools import dropwhile
from typing import Any

from thinkact.core.events import CallFinished
from thinkact.core.messages import Message
from thinkact.core.protocol import ASK_USER
from thinkact.core.shapes import DATE, Value
from thinkact.core.source_text import fold, words_of
from thinkact.core.sources import Sources
from thinkact.core.thread import state_of
from thinkact.extensions.sums import could_be_meant
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool

KIND = (
    r"(?:(?<![a-z])(?:id|number|phone|e-?mail|address|url|name)"
    r"|号|号码|手机|电话|邮箱|地址|网址|姓名)"
)
COMPOSED = re.compile(r"keywords?|search (?:query|terms?)|expression|关键[词字]|表达式", re.I)
"""Describes what a model writes freely, however much "1200-350-275" looks like a phone number."""
NUMERAL = re.compile(
    r"[\d一二两三四五六七八九十百千万半俩仨]|[壹贰叁肆伍陆柒捌玖拾][拾佰仟萬元圆]"
    r"|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|half|eleven|twelve|[a-z]+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|grand|dozen|an?)\b"
)
_VAGUE = re.compile(
    r"(?:(?:the|my|your|their|new|current|correct|home|work|delivery|shipping)[ _]"
    rf"|[我您你][们的]?|用户|的|新|当前|收货|家庭)+({KIND})"
)
"""Says which address or number is meant, and does not give it."""

_AMOUNT = re.compile(
    r"amount of money|\b(?:dollars|euros|yuan|cents|usd|eur|cny)\b|金额|[（(]元", re.I
)
_CENTS = re.compile(r"\bcents?\b|pence|(?:minor|smallest)[a-z ]* unit|[（(：为以]分", re.I)
_MOVES_MONEY = re.compile(
    r"(?!list|get|find|search|show|look|check|calculate|compute|查|列|获取|搜索|计算).{0,20}?"
    r"(?:\b(?:pay|payment|refund|charge|transfer|top[ -]up|deposit|withdraw|donate|reimburse"
    r"|expense|money)\b|报销|充值|转账|[付退汇捐打]款|支付)",
    re.I,
)
_ID = r"(?<![a-z])(?!rmb|cny|usd|eur|gbp|hkd|jpy)[a-z]+[_-]?\d+"
_NO_QUANTITY = re.compile(
    rf"{_ID}|\d{{7,}}|\d+ ?[年月日号]"
    r"|一[下些起定样]|(?<=[快慢多少好])一点|地点|\b(?:an?|one)\b(?! [db])"
    r"|千万(?=[别不要记])|万一|[十万]分(?!钟|钱|之)|(?:周|星期|礼拜|第)[一二三四五六]"
)
"""Ids, dates and turns of phrase. "A dollar" and "one buck" are quantities."""
_NO_SUM = re.compile(
    r"\d\d?:\d\d|[\d一二两三四五六七八九十]+点(?![一二三四五六七八九]+[万千元块])(?:半|\d+分?)?"
    r"|\d\d? ?[ap]m\b"
    r"|一(?![块元毛角分十百千万亿半倍成天周年]|个?[月星]|美|欧|点[一二三四五六七八九])"
)
"""Times of day, and the 一 that only means "a"."""
_STAMP = re.compile(r"(?m)^- \d{4}-\d\d-\d\d(?: \d\d:\d\d)?")
"""Of a line in a memory."""
_TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d(?::00)?"
    r"|\d{4}-\d\d-\d\d[T ](?!00:00|23:59)\d\d:\d\d(?::00)?(?:[-+](?!00)[\d:]+)?"
)
"""With a date, it is not the day's start or end, which in UTC may be any hour."""
_OF_THE_DAY = re.compile(
    r"noon|night|morning|evening|\bnow\b|breakfast|lunch|dinner|hour|minute|[点时早晚午]|现在|马上|分钟"
)
_PROPER_NAME = re.compile(r"[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}|([\u4e00-\u9fff]{2,4})")


def is_guess(value: Value, tool: Tool, sources: Sources, context: Context[Any]) -> bool:
    if context.profile.small and _is_stock_name(value, tool, context):
        return True
    return not tool.read_only and _is_groundless(value, tool, sources, context)


def _is_groundless(value: Value, tool: Tool, sources: Sources, context: Context[Any]) -> bool:
    """Whether it is a time or a sum of money with nothing to go on, or only names what it is."""
    if vague := _VAGUE.fullmatch(fold(value.text)):  # but "New address" is a fine subject of a mail
        return vague[1] in fold(value.description or tool.description)
    is_time = _TIME_OF_DAY.fullmatch(value.text)
    if not (is_time or _is_money(value, tool)):
        return False
    now, earlier, shown = _grounds(sources, context)
    if is_time:
        said = _quantities(f"{now}\n{earlier}")
        given = re.search(r"\d(?::\d| ?[ap]m| ?点)", "\n".join(shown))
        return not (given or NUMERAL.search(said) or _OF_THE_DAY.search(said))
    now, earlier = (_NO_SUM.sub(" ", _quantities(each)) for each in (now, earlier))
    amount = abs(Decimal(value.text))
    source = sources.find(digits := f"{amount.normalize():f}", in_prompt=False)
    said = re.sub(_ID, " ", source.folded) if source and source.origin == "user" else ""
    if amount >= 100 and digits in said.replace(",", ""):  # however long ago, but not in an id
        return False
    takes_fractions = any(each.get("type") == "number" for each in value.schemas)
    in_cents = not takes_fractions or bool(_CENTS.search(f"{value.description} {tool.description}"))
    shown = [_NO_QUANTITY.sub(" ", each) for each in shown]
    return not could_be_meant(amount, now, earlier, shown, in_cents=in_cents)


def _grounds(sources: Sources, context: Context[Any]) -> tuple[str, str, list[str]]:
    """What the user said in this turn, what they said before, and the other texts of late, folded.

    A sub-agent's task is a model's words, so the conversation that it serves stands in for it.
    """
    assert context.thread
    top = state_of(context.thread)
    inner = [  # the results inside sub-agents and blocks of code
        Message("tool", event.output, call=event.call)
        for event in context.thread.log[-100:]
        if isinstance(event, CallFinished) and event.thread_id != top.id and event.outcome == "ok"
    ]
    start = max(len(top.messages) - 20, 0)
    now = [top.turn.task.content] if top.turn.task else []
    earlier, shown = [_STAMP.sub("", each) for each in sources.recalled], [context.instructions]
    for place, each in enumerate([*top.messages[start:], *inner], start):
        is_earlier = place < top.turn.position
        shown += (file.text or "" for file in each.files)
        if each.failed or each.kind in ("memory", "correction"):
            continue
        if each.role == "assistant":  # the user may have agreed to the sum that it proposed
            shown += [each.content] * (is_earlier and not each.calls)
        elif each.call is None or each.call.name == ASK_USER:
            (earlier if is_earlier else now).append(each.content)
            shown += map(str, each.call.arguments.values() if each.call else ())
        elif each.content not in map(str, each.call.arguments.values()):  # as `calculate("50")`
            shown.append(each.content)
    now = list(dict.fromkeys(now))  # the task is among the messages too, unless the turn is long
    return fold("\n".join(now)), fold("\n".join(earlier)), list(map(fold, shown))


def _quantities(said: str) -> str:
    return DATE.sub(" ", _NO_QUANTITY.sub(" ", said))


def _is_stock_name(value: Value, tool: Tool, context: Context[Any]) -> bool:
    """Whether a call is about a name that nothing led to, as a small model's "London" for "Rain?".

    A larger model is not held to this, as it may know the name that a description stands for.
    """
    name, required = _PROPER_NAME.fullmatch(value.text), tool.parameters.get("required") or [""]
    if value.parameter != required[0] or COMPOSED.search(value.description):
        return False
    # "Book a room" with the room "room" only repeats what the tool is for.
    purpose = re.fullmatch(r"(?:(?! or )[^,，、或])*?(\w+)[.。]?", fold(tool.description))
    is_noun = purpose and len(value.text) > 2 and purpose[1].endswith(fold(value.text))
    if is_noun and not tool.read_only:
        return not _user_insists(value, context)
    if not name:
        return False
    told = (each.content for each in _told(context))
    known = set(words_of(fold("\n".join([context.instructions, *told]))))
    is_translated = bool(name[1]) == bool(re.fullmatch(r"[^\u4e00-\u9fff]*", context.task))
    names_another = re.search(r"[a-z,] [A-Z]\w", context.task)
    return not (is_translated or names_another or known & set(words_of(fold(value.text))))


def _user_insists(value: Value, context: Context[Any]) -> bool:
    """Whether the user has said it again since it was refused, as "the lights" may be a name."""
    since = dropwhile(
        lambda each: not (each.outcome == "skipped" and value.text in each.content),
        context.transcript[-20:],
    )
    said = (m for m in since if m.role == "user" or (m.call and m.call.name == ASK_USER))
    return any(fold(value.text) in fold(each.content) for each in said if each.kind == "said")


def _told(context: Context[Any]) -> list[Message]:
    """What the model has lately been told, less the errors that quote its own values."""
    return [
        each for each in context.transcript[-20:] if each.role != "assistant" and not each.failed
    ]


def _is_money(value: Value, tool: Tool) -> bool:
    if not value.is_number or value.identifies or not re.fullmatch(r"-?\d+(?:\.\d+)?", value.text):
        return False
    if _AMOUNT.search(value.description):
        return True
    required = value.parameter in tool.parameters.get("required", ())
    # A 1 is as likely to be a count of items.
    return required and value.text != "1" and _MOVES_MONEY.match(tool.description) is not None
