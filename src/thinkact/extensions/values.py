"""A call does not run on a value that the model made up, such as an id or a sum of money."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import permutations
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.core.events import CallFinished
from thinkact.core.messages import Call, Json, Message
from thinkact.core.protocol import ASK_USER
from thinkact.core.shapes import DATE, STREET, Value, address_key, is_address, items_of, values_in
from thinkact.core.sources import Sources, fold, sources_of, words_of
from thinkact.core.thread import state_of
from thinkact.core.wording import clip, say
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset

_LONGEST = 2000  # characters; a longer value is a text that the model composed
_MOST_PARTS = 5  # of an id that is put together from known words and numbers

_TOKEN = re.compile(r"[#+]?[a-z0-9]+(?:[_-][a-z0-9]+)*|\+?[\d ()-]{7,}")
_ID = re.compile(r"\d{3}|^#\d|^[A-Z]+[_-]?\d\d|^[A-Z]+[_-]\d|^(?=(?:\D*\d){3})[a-f0-9-]{8,}$")
_NO_ID = re.compile(
    r"#[a-f0-9]{6}|(?:19|20)\d\d(?:[_-]?[a-z]+\d{0,2})?|[a-z_-]+(?:19|20)\d\d(?:[_-]?[qh]\d)?"
    r"|[qh]\d[_-]?(?:19|20)\d\d|\d+[a-z]{1,4}|\d+x\d+|\d{1,4}-\d{1,4}|[a-z]{1,2}\d+-[a-z]{1,2}\d+"
    r"|(?:utf|iso|sha|aes|rsa|rfc|gb|cp|[hre]s|int|float|base|covid)[_-]?[\d-]+"
)
"""Colours, years and quarters, measures, sizes, ranges, and the names of standards."""
_LABELLED = re.compile(r"[^\d=<>(]{0,20}\d[a-z\d -]{6,40}")
"""A number in groups, or after a name such as its bank's."""
_COMPOSED = re.compile(r"keywords?|search (?:query|terms?)|expression|关键[词字]|表达式", re.I)
"""Describes what a model writes freely, however much "1200-350-275" looks like a phone number."""
_PLACEHOLDER = re.compile(
    r"[<\[{]+(?:[a-z]+[ _])*(?:id|number|name|email|address|url|here)[>\]}]+"
    r"|your_\w+|[\d-]*x{3,}\d*"
)
_BLANK = re.compile(r"unknown|none|null|n/a|tbd|(?:\w+[_ ])?id|\?+|未知|未提供|无")
_KIND = (
    r"(?:(?<![a-z])(?:id|number|phone|e-?mail|address|url|name)"
    r"|号|号码|手机|电话|邮箱|地址|网址|姓名)"
)
_NAMES_A_KIND = re.compile(rf"[^\d@]{{0,40}}{_KIND}")
_SOMEONES = re.compile(
    r"(?:(?:the[ _])?(?:current[ _])?(?:user|customer|client|caller|recipient)['’]s "
    rf"|(?:当前|该)?(?:用户|客户|顾客|收件人)(?:提供)?的)[^\d@]{{0,20}}{_KIND}"
)
_EXAMPLE = re.compile(
    r"(?:e\.g\.|\beg\b|such as|example|\blike\b|[例比]如|示例|如)((?:(?!\. )[^\n。])*)", re.I
)
_NUMERAL = re.compile(
    r"[\d一二两三四五六七八九十百千万半俩仨]|[壹贰叁肆伍陆柒捌玖拾][拾佰仟萬元圆]"
    r"|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|half|eleven|twelve|[a-z]+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|grand|dozen|an?)\b"
)
_VAGUE = re.compile(
    r"(?:(?:the|my|your|their|new|current|correct|home|work|delivery|shipping)[ _]"
    rf"|[我您你][们的]?|用户|的|新|当前|收货|家庭)+({_KIND})"
)
"""Says which address or number is meant, and does not give it."""

_AMOUNT = re.compile(
    r"amount of money|\b(?:dollars|euros|yuan|cents|usd|eur|cny)\b|金额|[（(]元", re.I
)
_MOVES_MONEY = re.compile(
    r"(?!list|get|find|search|show|look|check|calculate|compute|查|列|获取|搜索|计算).{0,20}?"
    r"(?:\b(?:pay|payment|refund|charge|transfer|top[ -]up|deposit|withdraw|donate|reimburse"
    r"|expense|money)\b|报销|充值|转账|[付退汇捐打]款|支付)",
    re.I,
)
_NO_QUANTITY = re.compile(
    r"(?<![a-z])(?!rmb|cny|usd|eur|gbp|hkd|jpy)[a-z]+[_-]?\d+|\d{7,}|\d+ ?[年月日号]"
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
_MOST_OPERANDS = 100
_PROPER_NAME = re.compile(r"[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}|([\u4e00-\u9fff]{2,4})")


@dataclass(frozen=True)  # all are equal, so a sub-agent's calls are checked once
class ValueCheck(Toolset):
    """Refuses a call on an invented value, and tells the model to look it up or to ask."""

    inherited = True

    async def before_call(self, call: Call, tool: Tool, context: Context[Any]) -> None:
        if context.thread is None or tool.resumable:  # the calls inside it are checked instead
            return
        sources = await sources_of(context.thread)
        if sources.has_pictures:
            return
        for value in _with_lists_split(call.arguments, tool):
            guessed = not tool.read_only and _is_guessed(value, tool, sources, context)
            guessed = guessed or (context.profile.small and _is_stock_name(value, tool, context))
            if guessed or _is_invented(value, sources, context):
                facts = {"value": clip(value.text, 200), "parameter": value.parameter}
                raise ToolError(say(context.language, "values.invented", **facts))


def _with_lists_split(arguments: Json, tool: Tool) -> Iterator[Value]:
    """A call's values, with "Ann <ann@a.com>, bo@a.com" as two."""
    alone = tool.parameters.get("required", ())
    for value in values_in(arguments, tool.parameters):
        if len(value.text) > _LONGEST or value.is_listed:
            continue
        if list(alone) == [value.parameter] and not value.description:
            # The tool's own description may speak of its only parameter. But "Refund an order"
            # does not make a number a quantity, as a description of its own would.
            described = replace(value, schemas=(*value.schemas, {"description": tool.description}))
            value = described if described.identifies or not value.is_number else value
        items = items_of(value.text)
        if not all(map(is_address, items)):
            items = re.split(" *[,;，；、] *", value.text)
        is_list = all(is_address(item) or _TOKEN.fullmatch(fold(item)) for item in items)
        if is_list and not is_address(value.text) and not re.fullmatch(r"[\d,]+", value.text):
            yield from (replace(value, text=item) for item in items)
        else:
            yield value


def _is_guessed(value: Value, tool: Tool, sources: Sources, context: Context[Any]) -> bool:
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
        return not (given or _NUMERAL.search(said) or _OF_THE_DAY.search(said))
    now, earlier = (_NO_SUM.sub(" ", _quantities(each)) for each in (now, earlier))
    # Anything may be worked out from this turn's quantities, and code cannot read those in words.
    if _NUMERAL.search(now + re.sub(r"\d(?![kw]\b)", "", earlier)):
        return False
    amount = abs(Decimal(value.text))
    source = sources.find(f"{amount.normalize():f}", in_prompt=False)
    if source and source.origin == "user" and amount >= 100:  # however long ago
        return False
    return not _follows_from(amount, [earlier, *(_NO_QUANTITY.sub(" ", each) for each in shown)])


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
    return fold("\n".join(now)), fold("\n".join(earlier)), list(map(fold, shown))


def _quantities(said: str) -> str:
    return DATE.sub(" ", _NO_QUANTITY.sub(" ", said))


def _is_stock_name(value: Value, tool: Tool, context: Context[Any]) -> bool:
    """Whether a call is about a name that nothing led to, as a small model's "London" for "Rain?".

    A larger model is not held to this, as it may know the name that a description stands for.
    """
    name, required = _PROPER_NAME.fullmatch(value.text), tool.parameters.get("required") or [""]
    if not name or value.parameter != required[0] or _COMPOSED.search(value.description):
        return False
    told = (each.content for each in _told(context))
    known = set(words_of(fold("\n".join([context.instructions, *told]))))
    is_translated = bool(name[1]) == bool(re.fullmatch(r"[^\u4e00-\u9fff]*", context.task))
    names_another = re.search(r"[a-z,] [A-Z]\w", context.task)
    return not (is_translated or names_another or known & set(words_of(fold(value.text))))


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


def _follows_from(amount: Decimal, texts: list[str]) -> bool:
    """Whether an amount is in the texts, in cents too, is a total, or is one step away."""
    plain = (re.sub(r"(?<=\d),(?=\d{3})", "", text) for text in texts)
    lists = [list(map(Decimal, re.findall(r"\d{1,12}(?:\.\d{1,6})?", text))) for text in plain]
    numbers = {number for each in lists for number in each}
    if len(numbers) > _MOST_OPERANDS or (numbers and len(amount.normalize().as_tuple().digits) > 2):
        return True  # guesses are round, so this was worked out somehow
    steps = ((a, a * 100, a / 100, a + b, a * b, a * b / 100) for a in numbers for b in numbers)
    differences = (a - b for a, b in permutations(numbers, 2))
    # In a table with `n` numbers to a row, every nth is of one column.
    totals = (sum(x[i::n]) for x in lists for n in range(1, 7) for i in range(min(n, len(x))))
    return any(amount in step for step in steps) or amount in differences or amount in totals


def _is_invented(value: Value, sources: Sources, context: Context[Any]) -> bool:
    text, folded = value.text, fold(value.text)
    blank = _PLACEHOLDER.fullmatch(folded) or (value.identifies and _BLANK.fullmatch(folded))
    if value.identifies and _NAMES_A_KIND.fullmatch(folded):
        return True  # "my phone number" is no phone number, even if the user said just that
    if blank or _describes_itself(value):
        return not sources.find(text, in_prompt=False)
    if is_address(text):
        is_known = _address_is_known
    elif STREET.fullmatch(folded):  # its words may be translated, but not its house number
        return not sources.find_word(next(filter(str.isdigit, words_of(folded))))
    elif _is_id(value, context):
        is_known = _id_is_known
    elif value.identifies and _LABELLED.fullmatch(folded):
        return not (sources.has_codes_of(text) or sources.find(text))
    else:
        return False
    return _is_only_an_example(value, sources) or not is_known(text, sources)


def _describes_itself(value: Value) -> bool:
    """Whether it only says what should be there, as "the user's phone number" does."""
    if _COMPOSED.search(value.description):
        return False
    folded = fold(value.text)
    clauses = re.split(r"[.,;(。]", fold(value.description))
    copied = folded.rstrip(".。") == clauses[0].strip() and not re.fullmatch(r"[!-~]+", folded)
    return copied or bool(_SOMEONES.fullmatch(folded))


def _is_id(value: Value, context: Context[Any]) -> bool:
    folded = fold(value.text)
    if not (_TOKEN.fullmatch(folded) and re.search(r"\d", folded)):
        return False
    if value.identifies:
        return True
    if value.is_time or _NO_ID.fullmatch(folded) or _COMPOSED.search(value.description):
        return False
    if not value.is_number:
        return bool(_ID.search(value.text)) and not re.fullmatch(r"\d{1,2}0+", folded)
    if value.description or value.said("maximum") or re.fullmatch(r"[12]\d{9}(\d{3})?", folded):
        return False  # a quantity, or a time in seconds
    # A quantity may be worked out, but only from other numbers, and it gains few digits that way.
    said = (each.content for each in context.transcript[-20:] if each.role != "assistant")
    given = sum(len(_NUMERAL.findall(fold(text[:_LONGEST]))) for text in said)
    return len(folded.strip("0")) > (given + 3 if given else 2)


def _id_is_known(text: str, sources: Sources) -> bool:
    """Whether it was given whole, or is made of what was: "order 42" may become "ORD-0042"."""
    if sources.find(text):
        return True
    folded = fold(text)
    digits = re.sub(r"\D", "", folded)
    if folded.startswith("+"):  # a phone number may gain its country's code
        return any(sources.find_word(digits[start:].lstrip("0")) for start in range(4))
    if folded.isdigit():  # the 1 of a schema's "SKU-0001" is no order's number
        return bool(sources.find_word(folded.lstrip("0") or "0", in_prompt=False))
    parts = words_of(folded)
    return len(parts) <= _MOST_PARTS and all(map(sources.find_word, parts))


def _address_is_known(text: str, sources: Sources) -> bool:
    """Whether it was given whole or spelled out, or is made of known words at a known site."""
    if sources.find_address(text) or sources.find(text.replace("@", " at ").replace(".", " dot ")):
        return True
    site, _, path = address_key(text).partition("/")
    name, at, domain = site.rpartition("@")
    # A colleague's address is no ground for a guess. The bare domain is, or a rule for it.
    rules = (f"{form}@{domain}" for form in ("name", "first.last", "firstname.lastname"))
    known = sources.find_site(domain) or (at and any(map(sources.find_address, rules)))
    return bool(known) and all(map(sources.find_word, words_of(fold(name or path))))


def _is_only_an_example(value: Value, sources: Sources) -> bool:
    """Whether the model has copied the value with which the schema shows the form."""
    examples = fold(" ".join([*_EXAMPLE.findall(value.description), str(value.said("examples"))]))
    folded = fold(value.text)
    if not re.search(rf"(?<![a-z0-9]){re.escape(folded)}(?![a-z0-9])", examples):
        return False
    parts = [word for word in words_of(folded) if word.isdigit()]
    if is_address(value.text):
        return not sources.find(value.text, in_prompt=False)
    return not all(sources.find_word(part, in_prompt=False) for part in parts)
