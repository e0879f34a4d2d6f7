"""Before Python 3.12 pydantic takes only the `TypedDict` of typing_extensions, not of typing."""

from __future__ import annotations

import functools
import operator
import sys
import types
import typing
from typing import Any

import typing_extensions

_KEPT = ("__doc__", "__module__", "__required_keys__", "__optional_keys__", "__pydantic_config__")


def for_pydantic(hint: Any) -> Any:
    """The hint, with a copy that pydantic takes in place of each `typing.TypedDict`."""
    try:
        return hint if sys.version_info >= (3, 12) else _rewritten(hint, {})
    except NameError:  # a field's type is out of reach, so pydantic's own advice stands
        return hint


def _rewritten(hint: Any, copies: dict[type, Any]) -> Any:
    if typing.is_typeddict(hint):
        return copies.get(hint) or _copy(hint, copies)
    parts = hint.__args__ if typing.get_args(hint) else ()
    changed = tuple(_rewritten(part, copies) for part in parts)
    if all(map(operator.is_, parts, changed)):
        return hint
    if isinstance(hint, types.UnionType):
        return functools.reduce(operator.or_, changed)
    if isinstance(hint, types.GenericAlias):
        return types.GenericAlias(typing.get_origin(hint), changed)
    return hint.copy_with(changed)


def _copy(original: Any, copies: dict[type, Any]) -> Any:
    """Known before its fields are, since one of them may be of this very type."""
    copy = copies[original] = types.new_class(original.__name__, (typing_extensions.TypedDict,))
    fields = typing.get_type_hints(original, None, {original.__name__: original}, True)
    copy.__annotations__ = {name: _rewritten(hint, copies) for name, hint in fields.items()}
    for name in vars(original).keys() & _KEPT:
        setattr(copy, name, getattr(original, name))
    return copy
