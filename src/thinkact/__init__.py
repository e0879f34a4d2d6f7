"""A small, fast ReAct agent engine that any model can drive and that never loses a run."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thinkact.agent.agent import Agent
    from thinkact.core.errors import (
        AuthenticationError,
        ContextOverflow,
        ModelError,
        OutcomeUnknown,
        QuotaExceeded,
        StaleThread,
        StorageError,
        ThinkactError,
        ThreadBusy,
        ToolError,
        ToolsUnsupported,
        UsageError,
    )
    from thinkact.core.events import Delta, Event, Retrying
    from thinkact.core.journal import Journal
    from thinkact.core.limits import Limits
    from thinkact.core.messages import Call, Image, Message, Usage
    from thinkact.core.model import Model
    from thinkact.core.pauses import Approve, Deny, Pending, Provide
    from thinkact.core.result import Result
    from thinkact.core.thread import Thread
    from thinkact.engine.history import Compact, Window
    from thinkact.models import connect
    from thinkact.tools.context import Context
    from thinkact.tools.function import tool
    from thinkact.tools.tool import Tool
    from thinkact.tools.toolset import Toolset

__all__ = [
    "Agent",
    "Approve",
    "AuthenticationError",
    "Call",
    "Compact",
    "Context",
    "ContextOverflow",
    "Delta",
    "Deny",
    "Event",
    "Image",
    "Journal",
    "Limits",
    "Message",
    "Model",
    "ModelError",
    "OutcomeUnknown",
    "Pending",
    "Provide",
    "QuotaExceeded",
    "Result",
    "Retrying",
    "StaleThread",
    "StorageError",
    "ThinkactError",
    "Thread",
    "ThreadBusy",
    "Tool",
    "ToolError",
    "ToolsUnsupported",
    "Toolset",
    "Usage",
    "UsageError",
    "Window",
    "connect",
    "tool",
]

# Searched in order on first use, so that `thinkact --help` imports none of the library.
_HOMES = (
    "core.errors",
    "core.messages",
    "core.pauses",
    "core.limits",
    "core.events",
    "core.model",
    "core.journal",
    "core.result",
    "tools.function",
    "tools.toolset",
    "engine.history",
    "models",
    "agent.agent",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                if (found := getattr(import_module(f"thinkact.{home}"), name, None)) is not None:
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'thinkact' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
