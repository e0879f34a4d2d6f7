"""BFCL's rules for comparing calls with its answers, quirks included, so that scores compare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinkact import Call
from thinkact.core.messages import Json
from thinkact.evals.matching import brief

MAY_BE_OMITTED = ""
"""Among a parameter's right values."""

_TYPES = {"integer": int, "float": float, "boolean": bool, "dict": dict}
_TYPES |= {"string": str, "any": str, "array": list, "tuple": list}
_IGNORED = str.maketrans("'", '"', " ,./-_*^")


def judge(calls: Sequence[Call], functions: list[Json], truth: list[Json]) -> list[str]:
    """What is wrong. In any order, each answer takes the first call left that fits it."""
    if len(calls) != len(truth):
        made = brief(list(map(str, calls)), 240)
        return [f"the number of calls is {len(calls)}, not {len(truth)}: {made}"]
    schemas = {function["name"]: function["parameters"] for function in reversed(functions)}
    left = list(calls)
    for answer in truth:
        [(name, right)] = answer.items()
        faults = [_fault(call, name, schemas[name], right) for call in left]
        if None not in faults:
            return [f"no call fits {name}: {'; '.join(dict.fromkeys(filter(None, faults)))}"]
        del left[faults.index(None)]
    return []


def _fault(call: Call, name: str, schema: Json, right: Json) -> str | None:
    if call.name != name:
        return f"it called {call.name}"
    needed = [*schema["required"], *(k for k, v in right.items() if MAY_BE_OMITTED not in v)]
    for key in needed:
        if key not in call.arguments:
            return f"{key} is missing"
    for key, value in call.arguments.items():
        if key not in schema["properties"] or key not in right:
            return f"{key} is not expected"
        if not _is_right(value, schema["properties"][key], right[key]):
            return f"{key} is {brief(value)}, not one of {brief(right[key])}"
    return None


def _is_right(value: Any, schema: Json, right: list[Any]) -> bool:
    declared = _TYPES[schema["type"]]
    inner = _TYPES[schema["items"]["type"]] if declared is list else None
    if declared is float and type(value) is int:
        value = float(value)
    if not _has_type(value, declared, right):
        return False
    if inner and type(value) is list and not any(_items_typed(value, inner, r) for r in right):
        return False
    # Where the answers have another type than declared, they name variables: no leeway there.
    if _type_of(right) not in (None, declared):
        return value in right
    if declared is dict:
        return any(_dict_fits(value, each) for each in right)
    if inner is dict:
        return any(len(r) == len(value) and all(map(_dict_fits, value, r)) for r in right)
    if declared is list:
        return any(list(map(_loose, value)) == list(map(_loose, each)) for each in right)
    return _loose(value) in map(_loose, right)


def _type_of(right: list[Any]) -> type | None:
    return next((type(each) for each in right if each != MAY_BE_OMITTED), None)


def _has_type(value: object, declared: type, right: list[Any]) -> bool:
    return type(value) in (declared, _type_of(right))


def _items_typed(items: list[Any], declared: type, right: object) -> bool:
    """One level down only, where an integer does not pass for a float."""
    return not isinstance(right, list) or all(_has_type(item, declared, right) for item in items)


def _dict_fits(value: object, right: object) -> bool:
    if not (isinstance(value, dict) and isinstance(right, dict)):
        return False
    complete = all(key in value or MAY_BE_OMITTED in each for key, each in right.items())
    return complete and all(_loose(v) in map(_loose, right.get(k, ())) for k, v in value.items())


def _loose(value: object) -> object:
    return value.translate(_IGNORED).lower() if isinstance(value, str) else value
