"""The options that name Python objects, as `module:attribute` or `file.py:attribute`."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from thinkact import Agent, ThinkactError, UsageError


def import_agent(reference: str) -> Agent[Any]:
    where, _, name = reference.rpartition(":")
    if not (where and name.isidentifier()):
        raise UsageError(
            f"--agent takes FILE.toml, module:attribute or file.py:attribute, not {reference!r}."
        )
    module = _import(where)
    found = getattr(module, name, None)
    if isinstance(found, Agent):
        return found
    problem = f"has no {name!r}" if found is None else f"has {name!r}, but it is not an Agent"
    agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
    raise UsageError(f"{where} {problem}. Its agents: {', '.join(agents) or 'none'}.")


def import_deps(reference: str) -> Callable[..., Any]:
    where, _, name = reference.rpartition(":")
    found: Callable[..., Any] | None = getattr(_import(where), name, None) if where else None
    if not callable(found):
        raise UsageError(f"--deps takes module:function or file.py:function, not {reference!r}.")
    return found


def _import(where: str) -> ModuleType:
    path = Path(where).expanduser().absolute() if where.endswith(".py") else None
    if path and not path.is_file():
        raise UsageError(f"There is no file {path}.")
    for folder in (os.getcwd(), *([str(path.parent)] if path else [])):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the answer
            return _import_file(path) if path else import_module(where)
    except ThinkactError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise UsageError(
            f"Cannot import {where}: {type(error).__name__}: {error}{place}."
        ) from error


def _import_file(path: Path) -> ModuleType:
    """Runs the file once, and not under its bare name, which may be another module's."""
    name = f"_thinkact_agent_{os.fsencode(path).hex()}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
