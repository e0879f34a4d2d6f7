"""Tools that an agent file names as `module:attribute`."""

from __future__ import annotations

import hashlib
import sys
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from thinkact.config.tables import nearest
from thinkact.core.errors import UsageError


def import_tools(reference: str, folder: Path) -> list[object]:
    """The attribute is anything that `Agent(tools=...)` takes, or a list of such."""
    where, _, attribute = (part.strip() for part in reference.partition(":"))
    if not (where and attribute) or where.endswith(".py"):
        raise UsageError(f"In `tools`: write {reference!r} as module:attribute, with no .py.")
    try:
        module = _import(where, folder)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot import {where}: {type(error).__name__}: {error}") from error
    try:
        found: object = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name in vars(module) if not name.startswith("_")]
        advice = nearest(attribute, names).replace("The keys are", "It has")
        raise UsageError(f"The module {where} has no {attribute!r}. {advice}") from None
    return list(found) if isinstance(found, list | tuple) else [found]


def _import(name: str, folder: Path) -> ModuleType:
    top, dot, rest = name.partition(".")
    invalidate_caches()
    beside = PathFinder.find_spec(top, [str(folder)])
    if beside is None:
        return import_module(name)
    # Last, so that the module finds its neighbours but none of them stands in for a library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    usual = find_spec(top)
    if beside.origin is None or (usual and usual.origin == beside.origin):
        return import_module(name)
    # The name is taken, perhaps by the tools.py of another agent file.
    alias = f"{top}_{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
    if alias not in sys.modules:
        spec = spec_from_file_location(alias, beside.origin)
        assert spec
        assert spec.loader
        sys.modules[alias] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[alias])
        except BaseException:
            del sys.modules[alias]
            raise
    return import_module(alias + dot + rest)
