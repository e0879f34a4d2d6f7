"""An answer with a slip that code can see is asked for again, once."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from thinkact.core.errors import AskAgain, ToolError
from thinkact.core.events import CallFinished, CallStarted
from thinkact.core.messages import Language, Outcome, language_of
from thinkact.core.source_text import fold
from thinkact.core.sources import sources_of
from thinkact.core.thread import Thread
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.calculator import evaluate, written

_LONGEST = 20_000  # characters of an answer that are looked at
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)

_NUMBER = r"\d++(?:,\d{3})*+(?:\.\d++)?"
_UNIT = r"(?:元|块|[个件人天张份台本箱次晚]| ?(?:yuan|dollars|items|units|days|nights|people)\b)"
_FACTOR_UNIT = re.compile(
    r"(?<=\d)(?:(?: (?!dozen|hundred|thousand|[mb]illion|percent|squared|cubed)[a-z]{2,}){1,4}"
    r"|(?! ?[万千百亿打成折]) ?[\u4e00-\u9fff]{1,3})?(?:/[^\W\d]{1,8})?(?= ?[*×=]| x )"
)
"""What is counted, as in "13 lamps * $37.45 each". In a product it cannot change the figure."""
_MEASURES = (
    r"(?<![a-z])sec|秒",
    r"(?<![a-z])min|分钟",
    r"(?<![a-z])(?:hour|hrs?\b|h\b)|小时",
    r"(?<![a-z])(?:day|night)|[天晚日]",
    r"(?<![a-z])week|周|星期",
    r"(?<![a-z])month|月",
    r"(?<![a-z])year|年",
    r"(?<![a-z])(?:g\b|gram|ml\b|cm\b|oz\b|ounce|inch)|(?<!千)克|毫升|厘米",
    r"(?<![a-z])(?:kg|kilo|km\b|lit[re]|lbs?\b|pound|f[oe]+t)|斤|千克|公里|(?<!毫)升",
)
"""A line with two of these may convert one into the other, as "30 min × £85/hour" does."""
_TERM_NAME = re.compile(
    r"(?<=\+) ?(?:(?!half|twice|double|triple|minus|less)[a-z]{3,} (?=[$¥€£]\d)"
    r"|[\u4e00-\u9fff]{1,4}[费款金租] ?(?=[$¥€£]?\d))"
)
"""What a term is for, as in "£1,250 + repairs £340"."""
_OPERAND = rf"[( ]*+-?[$¥€£]?{_NUMBER}%?{_UNIT}?[) ]*+"
_EQUATION = re.compile(
    rf"(?<![\d.,])({_OPERAND}(?:(?:\*\*|[-+*/×÷−^x]){_OPERAND})++)(=|≈|等于|equals) *"
    rf"(-?)[$¥€£]?({_NUMBER})(%?)"
)
_GOES_ON = re.compile(r"[,:/]\d|e[-+]?\d|[ )]*[-+*/×÷−^x][ (]*[$¥€£]?\d| \d|[a-z√π(!²³]")
"""After the result: it is only the start of a longer number or expression."""
_BEGAN_EARLIER = re.compile(
    r"(?:\S *[-+*/×÷−^]|[)\d%√]|\d[:,]|\d *[^\W\d]{1,2}|\b(?:x|of|plus|minus|times|by|sqrt|log|ln"
    r"|sin|cos|tan|mod)|[加减乘除以的]) *$|[a-z_]$"
    r"|\d[^=,;:。]{0,30}(?:[+−×*÷]| - |\bplus\b|\bminus\b|[加减])[^=,;。]{0,40}$"
    r"|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]{0,6}|\.) $"
)
_CONVERTED = re.compile(r" ?(?:(?:hour|minute|week|month|year|dozen)s?\b|k[gm]\b|小时|公[斤里]|吨)")
"""A larger unit, into which the result may have been converted."""
_NOT_ORDINARY = re.compile(r"\bmod|binary|base[ -]\d|octal|\bhex|进制|取模|同余")

_PLACEHOLDER = re.compile(
    r"(?<![a-z0-9\]])[\[<【] *(?:(?:insert|enter|fill in|your|placeholder)\b[\w ',]*|[\w ]+ here"
    r"|(?:[a-z]+[ _]){0,2}(?:value|amount|number|result|total|price|date|name|answer)"
    r"|请?(?:在此|此处|插入|填入|填写)\w*"
    r"|\w{0,6}(?:金额|数值|日期|姓名|名称|单号)) *[\]>】](?![(\[:])"
    r"|(?<![\w/$}])\{\{? *[a-z]{3,}(?:_[a-z]+)* *\}|[$¥]x{2,}\b|(?<![a-z0-9])x{2,} ?[元个件%]"
)
_WANTS_A_FORM = re.compile(
    r"template|placeholder|draft|write|compose|format|syntax|usage|模板|占位|起草|写|格式|语法|用法"
)
_MAIL = re.compile(
    r"(?:(?<![a-z0-9_.%+-])[a-z0-9_.%+-]++|(?<=\w))@[a-z0-9-]++(?:\.[a-z0-9-]++)++(?<=[a-z])"
)
"""Without its name if that is in Chinese, where nothing shows where the name begins."""

_I_WILL = (
    r"(?:^|, |\b(?:now|next|first|so|then) )"
    r"(?:i will|i'll|i am going to|i'm going to|i need to|let me|let's) (?:now |first |quickly )?"
)
_I_WILL_ZH = (
    r"(?:让我|我(?:现在|马上|这就|先|再)?(?:将|来|会|去|需要|现在|马上|这就|先|再))[^，,]{0,8}?"
)
_LOOKS = re.compile(
    _I_WILL + r"(?:check|look|search|try|find|fetch|query|calculate|read|run|use|call|retrieve)\b"
    rf"|{_I_WILL_ZH}(?:查|搜索|尝试|试试|计算|读取|运行|调用|获取)"
    r"|(?:please wait|one moment|请稍[等候])[\w ]{0,12}\W*$|^正在(?:为[您你])?(?:查|搜索|计算)"
)
_ACTS = re.compile(
    _I_WILL + r"(?:send|book|create|cancel|refund|update|delete|add|proceed|process|schedule)\b"
    rf"|{_I_WILL_ZH}(?:发送|预订|创建|取消|退款|更新|删除|添加|办理|处理)"
)
_LATER = re.compile(
    r"\?|\b(?:if|once|when|after|whenever|later|tomorrow|from now|next time|in future|and i)\b"
    r"|\b(?:provide|tell me|give me|let me know)\b"
    r"|如果|一旦|[之以然稍]后|后[，,我]|明天|下次|提供|告诉我"
)
_LONGEST_ANNOUNCEMENT = 240

_CLAIM = re.compile(
    r"(?:\bi(?:['’]ve| have)(?: now| just| successfully)?|\b(?:has|have) been successfully) "
    r"(?:sent|emailed|booked|cancell?ed|refunded|scheduled|ordered|saved|deleted|renamed|executed"
    r"|submitted|transferred|paid|filed|(?:created|opened|raised|logged) (?:an?|the|your) (?:\w+ )?"
    r"(?:ticket|request|order|booking|case)|run (?:it|the)"
    r"|set (?:a|an|the|your) (?:reminder|alarm|timer))\b"
    r"|(?:我已经?|已经?(?=成功|[为帮][您你]))(?:成功|[为帮][您你])*+"
    r"(?:发送|预订|取消|退款|提交|保存|删除|运行|执行|设置|充值|办理|转账|付款|支付|[汇打]款|报[销修]|下单)"
)
_ASKS_TO_RUN = re.compile(
    r"\b(?:and|then) (?:run|compile|execute)\b|(?:并且?|然后|再)(?:运行|编译|执行)"
)
_OUTPUT = re.compile(
    r"(?:\boutput(?: is| was|s)?|\bprint(?:ed|s)|输出(?:结果|内容)?[为是了]?)[: ]*+"
    r"[\"“'`]([^\"”'`\n]{3,200})[\"”'`]"
)
_ASKS_HOW = re.compile(r"\bhow\b|怎|如何")
_ASKS_IF_DONE = re.compile(r"\b(?:did|have) you\b|了[吗没]")

_ABOUT_LANGUAGE = re.compile(r"translat|how (?:do you|to) say|pinyin|翻译|译成|怎么说|润色|拼音")
_SMALL_WORDS = re.compile(r"\b(?:the|is|are|was|has|have|i|your?|my|it|to|of|what|how|and|for)\b")
_NAMES = {"en": ("english", "英文", "英语"), "zh": ("chinese", "mandarin", "中文", "汉语")}


class AnswerCheck(Toolset):
    """Catches wrong sums, placeholders, empty promises and claims, and the wrong language."""

    async def on_answer(self, answer: str, context: Context[Any]) -> None:
        if not (context.may_ask_again and context.thread):
            return
        prose = fold(_CODE.sub("\n", answer[:_LONGEST].replace("²", "^2").replace("³", "^3")))
        task, language = fold(context.task), context.language
        if slip := _wrong_sum(prose, task):
            raise AskAgain(say(language, "values.wrong_sum", sum=slip[0], value=slip[1]))
        if gap := await _placeholder(prose, task, context.thread):
            raise AskAgain(say(language, "values.placeholder", text=gap))
        if address := await _unseen_address(prose, context, context.thread):
            raise AskAgain(say(language, "values.unseen_address", text=address))
        if _only_announces(fold(answer), context):
            raise AskAgain(say(language, "values.announces"))
        if _CLAIM.search(prose) and not _ASKS_IF_DONE.search(task):
            acts = await _acts(context.thread)
            if all(outcome in ("error", "denied") for outcome in acts):
                raise AskAgain(say(language, "values.failed_claim" if acts else "values.claims"))
        must_run = _ASKS_TO_RUN.search(task) and not _ASKS_HOW.search(task)
        if must_run and "```" in answer and not await _acts(context.thread):
            raise AskAgain(say(language, "values.only_shows"))
        if must_run and (output := _unseen_output(fold(answer[:_LONGEST]), context)):
            raise AskAgain(say(language, "values.unseen_output", text=output))
        if wanted := await _language_missed(prose, task, context.thread, context.instructions):
            raise AskAgain(say(wanted, "values.language"))


def _wrong_sum(prose: str, task: str) -> tuple[str, str] | None:
    """The first calculation whose result is wrong, and its true value."""
    if _NOT_ORDINARY.search(prose + task):
        return None
    # Markdown's bullets and bold, and LaTeX's signs.
    prose = re.sub(r"(?m)^ *(?:[-*+]|\d+\.) |(?<![\d)])\*\*|\*\*(?![\d(])|\\[()\[\]]", "", prose)
    prose = prose.replace("\\times", "×").replace("\\div", "÷").replace("\\cdot", "×")
    for line in prose.splitlines():
        if len(line) >= 1000 or sum(bool(re.search(unit, line)) for unit in _MEASURES) > 1:
            continue
        is_product = not re.search(r"[-+−÷]| / ", line)
        line = (_FACTOR_UNIT if is_product else _TERM_NAME).sub("", line)
        for found in _EQUATION.finditer(line):
            left, sign, minus, digits, percent = found.groups()
            before, after = line[: found.end(1) - len(left.lstrip())], line[found.end() :]
            quoted = found[0].replace(" ", "") in task.replace(" ", "")
            if quoted or _BEGAN_EARLIER.search(before) or _GOES_ON.match(after):
                continue
            if re.search(r"[-+−] *[\d.]+%|^ *\d+[-/]\d+(?:-\d+)? *$", left):
                continue  # "80 + 10%" means 88; "1-5 = 3" is a range, and "3/4 = 12" a date
            if left.count("(") > left.count(")"):
                left = left.replace("(", "", 1)
            try:
                value = evaluate(re.sub(rf"[$¥€£]|{_UNIT}", "", left).replace("x", "*"))
            except ToolError:
                continue
            shown = Decimal(minus + digits.replace(",", ""))
            if _CONVERTED.match(after):
                continue
            scaled = bool(percent or re.match(r" ?(?:[万亿千k]|thousand|[mb]illion|cents)", after))
            if not _agrees(value, shown, roughly=sign == "≈", scaled=scaled):
                return left.strip(), written(value)
    return None


def _agrees(value: Decimal, shown: Decimal, *, roughly: bool, scaled: bool) -> bool:
    """Whether a result is right as far as it is shown, be it rounded up or down."""
    step = Decimal(1).scaleb(int(shown.as_tuple().exponent))
    values = [value.scaleb(power) for power in (0, 2, -3, -4, -6, -8, -9)] if scaled else [value]
    return any(abs(each - shown) < max(step, abs(each) / 20 if roughly else 0) for each in values)


async def _placeholder(prose: str, task: str, thread: Thread) -> str | None:
    gaps = [found[0] for found in _PLACEHOLDER.finditer(prose)]
    if not gaps or _WANTS_A_FORM.search(task):
        return None
    sources = await sources_of(thread)
    return next((gap for gap in gaps if not sources.find(gap, in_prompt=False)), None)


async def _unseen_address(prose: str, context: Context[Any], thread: Thread) -> str | None:
    """A mail address with no source, in an answer that reports a result."""
    addresses = _MAIL.findall(prose)
    if not (addresses and _follows_a_result(context)) or _WANTS_A_FORM.search(fold(context.task)):
        return None
    sources = await sources_of(thread)
    return next((each for each in addresses if not sources.find_address(each)), None)


def _only_announces(answer: str, context: Context[Any]) -> bool:
    """Whether a short answer ends by saying what it will do now, which it never will."""
    if len(answer) > _LONGEST_ANNOUNCEMENT or _LATER.search(answer):
        return False
    last = re.split(r"(?<=[.!:]) +|(?<=[。!])(?=\w)|\n+", answer.replace("’", "'").strip())[-1]
    if re.search(r": *\S|= *\d", last):  # it goes on to do it
        return False
    # After a call, "I will refund it" may only be a loose way to say that it has.
    return bool(_LOOKS.search(last) or (not _follows_a_result(context) and _ACTS.search(last)))


def _unseen_output(answer: str, context: Context[Any]) -> str | None:
    """What the answer quotes as a program's output, if no recent result holds it."""
    results = fold("\n".join(each.content for each in context.transcript[-40:] if each.call))
    return next((quote for quote in _OUTPUT.findall(answer) if quote not in results), None)


async def _acts(thread: Thread) -> list[Outcome | None]:
    """How each call that acts ended, in any turn. Urged on after one, a model might repeat it."""
    await thread.aload()
    acts = (e for e in thread.log if isinstance(e, CallStarted) and not e.read_only)
    ends = {(e.thread_id, e.call.id): e.outcome for e in thread.log if isinstance(e, CallFinished)}
    return [ends.get((e.thread_id, e.call.id)) for e in acts]


def _follows_a_result(context: Context[Any]) -> bool:
    return any(message.call for message in context.transcript[-2:])


async def _language_missed(
    prose: str, task: str, thread: Thread, instructions: str
) -> Language | None:
    """The task's language, if the answer is plainly in the other one and nobody asked for that."""
    wanted, used, instructions = _plain_language(task), _plain_language(prose), fold(instructions)
    if not (wanted and used) or wanted == used or _ABOUT_LANGUAGE.search(task + instructions):
        return None
    # That language may have been asked for earlier, or the answer may be a quotation.
    sources = await sources_of(thread)
    for text in (*_NAMES[used], prose.strip()[:200]):
        if text in instructions or sources.find(text, in_prompt=False):
            return None
    return wanted


def _plain_language(text: str) -> Language | None:
    """Chinese or English, if a text has a sentence of one and is not a mixture."""
    han = len(re.findall("[\u4e00-\u9fff]", text))
    english = len(_SMALL_WORDS.findall(text))
    if han >= 4 and english < 2 and language_of(text) == "zh":
        return "zh"
    return "en" if english >= max(2, han) else None
