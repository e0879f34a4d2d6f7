"""Whether a sum of money could have been worked out from the numbers in a conversation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from itertools import combinations, permutations
from operator import mul

from thinkact.core.shapes import in_digits

_MOST_NUMBERS = 100  # past these, any sum could be reached
_MOST_TIMES = 367  # that a rate is paid
_FEW_NUMBERS = 10  # from which two steps of arithmetic do not reach every round sum

_CAPITALS = re.compile("[壹贰叁肆伍陆柒捌玖拾][拾佰仟萬万元圆]")
_YUAN = re.compile(
    r"(?<![\d一二两三四五六七八九十百千万亿点零])"
    r"([一二两三四五六七八九十百千零]{2,12})(?=[块元](?![\d一二两三四五六七八九]))"
)
"""A whole sum below ten thousand, such as 五百块."""
_UNITS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ADDED = {word: n for n, word in enumerate(_UNITS.split(), 1)}
_ADDED |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "grand": 1000, "million": 10**6}
_NUMBER_WORD = rf"(?:{'|'.join([*_ADDED, *_SCALES])})\b"
_ENGLISH = re.compile(rf"\b{_NUMBER_WORD}(?:(?:[ -]| and ){_NUMBER_WORD}){{0,15}}")
_ONE_COIN = re.compile(r"\ban?(?= (?:dollar|buck|euro|pound|quid|yuan|yen|cent|penny)\b)")
_IN_WORDS = re.compile(
    r"\b(?:couple|few|several) (?:of )?(?:dozen|hundred|thousand|grand|million)"
    r"|\d(?:[kwm]\b| ?[百千万亿])|[俩仨]"
    r"|[一二两三四五六七八九][十百千万亿]|十[一二三四五六七八九万]"
    r"|[一二两三四五六七八九十百千万] ?[块元毛角美欧个件份张斤箱瓶盒套台人位天晚年周次倍]"
)
"""A quantity that code cannot read. The 三 of 张三 and the 五 of 五花肉 are none."""
_A_SHARE = re.compile(
    r"%|\b(?:percent|discount|half|third|quarter|split|share|instal+ments?|round|tip|tax)"
    r"|[\d一二三四五六七八九] ?[折成期]|[半税]|折扣|分之|分期|[平均分][摊分]|抹个?零|取整|凑整"
)
_A_RATE = re.compile(
    r"\b(?:each|per|every|both|twice|double|(?:day|night|week|month)s?)\b|[每各倍]"
)


def could_be_meant(
    amount: Decimal, now: str, earlier: str, shown: Sequence[str], *, in_cents: bool
) -> bool:
    """Whether the amount follows from the user's words, of this turn or before, and other texts."""
    now, earlier = (_YUAN.sub(lambda m: in_digits(m[1]), each) for each in (now, earlier))
    said, texts = f"{now}\n{earlier}", [now, earlier, *shown]
    if _IN_WORDS.search(said) or any(map(_CAPITALS.search, texts)):
        return True
    spoken = (_ENGLISH.sub(_from_english, _ONE_COIN.sub("1", each)) for each in (now, earlier))
    lists = list(map(_numbers_in, [*spoken, *shown]))
    numbers = {number for each in lists for number in each}
    if len(numbers) > _MOST_NUMBERS:
        return True
    amounts = [amount, amount / 100] if in_cents else [amount]
    if any(_is_reached(each, numbers) or _is_a_total(each, lists) for each in amounts):
        return True
    if _A_RATE.search(now) and any(amount == x * n for x in numbers for n in range(_MOST_TIMES)):
        return True
    if any(_digits(number) == _digits(amount) for number in numbers if number >= 100):
        return False  # a 0 too many or too few, or digits that are swapped
    if numbers and any(map(_A_SHARE.search, texts)) and amount and amounts[-1] <= 2 * max(numbers):
        return True
    return len(set(lists[0])) > 1  # the user may have asked for them to be combined in any way


def _from_english(phrase: re.Match[str]) -> str:
    """Number words in digits. Those that make no one number, as "twelve fifty", stay apart."""
    numbers, room = [0], 10**9  # a word adds to the last number only if it is less than `room`
    for word in re.findall(_NUMBER_WORD, phrase[0]):
        if scale := _SCALES.get(word):
            part = numbers[-1] % max(scale, 100)
            numbers[-1] += (part or 1) * scale - part
            room = scale
            continue
        if _ADDED[word] >= room:
            numbers.append(0)
        numbers[-1] += _ADDED[word]
        room = 10 if word in _TENS.split() else 0
    return " ".join(map(str, numbers))


def _numbers_in(text: str) -> list[Decimal]:
    text = re.sub(r"(?<=\d)\.(?=\d{3}(?:\.\d{3})*,\d\d\b)", "", text)  # as in 1.200,00
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    return list(map(Decimal, re.findall(r"\d{1,12}(?:\.\d{1,6})?", text)))


def _digits(number: Decimal) -> list[int]:
    return sorted(number.normalize().as_tuple().digits)


def _is_reached(amount: Decimal, numbers: set[Decimal]) -> bool:
    """Whether it is one of the numbers or a step of arithmetic away, or two if they are few."""
    pairs = list(permutations(numbers, 2))
    products = {a * b for a, b in pairs}
    steps = ((a + b, a - b, *map(_to_cents, (a * b, a * b / 100, b and a / b))) for a, b in pairs)
    if {amount, amount * 100} & numbers or amount in products or any(amount in x for x in steps):
        return True
    if len(numbers) > _FEW_NUMBERS:
        return False
    bills = any(amount - each in (numbers | products) - {each} for each in products)
    some = (each for size in range(3, len(numbers) + 1) for each in combinations(numbers, size))
    rests = (a - b - c for a, b, c in permutations(numbers, 3))
    return bills or amount in map(sum, some) or amount in rests


def _to_cents(number: Decimal) -> Decimal:
    return (number * 100).to_integral_value(ROUND_HALF_UP) / 100


def _is_a_total(amount: Decimal, lists: list[list[Decimal]]) -> bool:
    """In a table with `n` numbers to a row, every nth is of one column.

    A total is of one column, or of two multiplied, such as a price and a quantity.
    """
    tables = ([x[i::n] for i in range(min(n, len(x)))] for x in lists for n in range(1, 7))
    return any(
        amount in map(sum, columns)
        or any(amount == sum(map(mul, *pair)) for pair in combinations(columns, 2))
        for columns in tables
    )
