"""The `calculate` tool: arithmetic in exact decimals, so that sums are not left to the model."""

from __future__ import annotations

import ast
import decimal
import functools
import operator
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.core.sources import OWN_WORDS
from thinkact.tools.context import Context
from thinkact.tools.tool import tool
from thinkact.tools.toolset import Toolset

LONGEST = 2000  # characters
EXACT_DIGITS = 100
SHOWN_DIGITS = 15  # after the point, of a result that goes on for ever

_SIGNS = str.maketrans({"×": "*", "÷": "/", "−": "-", "^": "**", "\n": " "})
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?![\d,])")
_PERCENT = re.compile(r"([\d.]+) *%(?! *[\w(.])")
_PLUS_PERCENT = re.compile(r"(?:(?<![\d.])(?!1 *[-+])[\d.]+|\)) *[-+] *[\d.]+ *%(?! *[\w(.*/])")
"""200 + 10% is 220 to a shopper, and 200.1 to the letter. 1 + 10% is the same to both."""


class Calculator(Toolset):
    """Gives an agent the `calculate` tool."""

    @tool(read_only=True)
    async def calculate(self, expression: str, *, context: Context[Any] | None = None) -> str:
        """Work out arithmetic exactly.

        Args:
            expression: An expression with + - * / ** % ( ), sqrt, round, min, max, sum, ln, log10.
        """
        result = written(evaluate(expression))
        if context:  # the model chose the sum, so the result vouches for no id
            context.notes[OWN_WORDS] = [len(result)]
        return result


def evaluate(expression: str) -> Decimal:
    """An expression's value, to `EXACT_DIGITS` digits. Raises `ToolError` if it has none."""
    if len(expression) > LONGEST:
        raise ToolError(f"The expression has over {LONGEST} characters. Work it out in parts.")
    text = re.sub("[²³]", lambda power: f"**{unicodedata.digit(power[0])}", expression)
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip().rstrip("=")
    if _THOUSANDS.search(text) and re.search(r"\w\(", text):  # is max(1,200) of one number?
        raise ToolError("Write numbers with no commas in them, and a space after any other comma.")
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    if _PLUS_PERCENT.search(text):
        raise ToolError("Say what the percentage is of, as in 200 * (1 + 10%) or 200 * (1 - 10%).")
    text = _PERCENT.sub(r"(\1/100)", text)
    try:
        with decimal.localcontext(decimal.Context(EXACT_DIGITS, decimal.ROUND_HALF_UP)) as context:
            context.traps[decimal.Underflow] = True
            value = +_value(ast.parse(text, mode="eval").body, text)
            if not value.is_finite():
                raise ZeroDivisionError
            return value
    except ZeroDivisionError:
        raise ToolError("It has no value: it divides by zero, or takes the log of it.") from None
    except (decimal.Overflow, decimal.Underflow, RecursionError, MemoryError):
        raise ToolError("It is too large, too small or too deeply nested to work out.") from None
    except decimal.InvalidOperation:
        raise ToolError("It has no real value, or a sum in it needs over 80 digits.") from None
    except (SyntaxError, ValueError, TypeError):
        raise ToolError(
            "Give only numbers and signs, as in (12.5 + 3) * 4, with no units or variables. "
            f"The functions are {', '.join(_FUNCTIONS)}."
        ) from None


def written(value: Decimal) -> str:
    """A number in full, unless it goes on for ever. Only a very long one gets an exponent."""
    value = _settled(value)
    plain = abs(value.adjusted()) < EXACT_DIGITS - 10
    if len(value.as_tuple().digits) > EXACT_DIGITS - 20:
        whole = max(value.adjusted() + 1, 0) if plain else 0
        value = value.normalize(decimal.Context(whole + SHOWN_DIGITS))
    return f"{value or Decimal(0):f}" if plain else str(value)


def _settled(value: Decimal) -> Decimal:
    """Drop the last digits. They hold the error of rounding, which makes 1/3*3 less than 1."""
    return value.normalize(decimal.Context(EXACT_DIGITS - 10))


def _value(node: ast.expr, text: str) -> Decimal:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            # From its own digits, as a float has lost some.
            return Decimal(text.encode()[node.col_offset : node.end_col_offset].decode())
        case ast.Name("pi"):
            return Decimal("3.141592653589793")
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            value = _value(operand, text)
            return -value if isinstance(sign, ast.USub) else value
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, text), _value(right, text))
        case ast.Call(ast.Name(name), given, []) if name in _FUNCTIONS:
            items = [item for each in given for item in getattr(each, "elts", [each])]
            return _FUNCTIONS[name](*(_value(item, text) for item in items))
    raise ValueError


def _rounded(value: Decimal, places: Decimal = Decimal(0)) -> Decimal:
    """Halves go up, as with money."""
    return _settled(value).quantize(Decimal(1).scaleb(-places))


def _added(left: Decimal, right: Decimal) -> Decimal:
    """Raises if the units would be lost, since a later subtraction could leave only them."""
    if left and right and max(left.adjusted(), right.adjusted()) >= EXACT_DIGITS - 20:
        raise decimal.InvalidOperation
    return left + right


def _floor_divided(left: Decimal, right: Decimal) -> Decimal:
    return _settled(left / right).to_integral_value(decimal.ROUND_FLOOR)


_OPERATORS: dict[type[ast.operator], Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: _added,
    ast.Sub: lambda left, right: _added(left, -right),
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.FloorDiv: _floor_divided,
    ast.Mod: lambda left, right: (left % right + right) % right,  # with Python's sign
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "sqrt": Decimal.sqrt,
    "round": _rounded,
    "floor": lambda value: _settled(value).to_integral_value(decimal.ROUND_FLOOR),
    "ceil": lambda value: _settled(value).to_integral_value(decimal.ROUND_CEILING),
    "abs": abs,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: functools.reduce(_added, values),
    "exp": Decimal.exp,
    "ln": Decimal.ln,
    "log10": Decimal.log10,
}
