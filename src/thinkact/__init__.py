"""A ReAct agent engine that any model can drive and that never loses a run."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thinkact.core.errors import (
        AlreadyDecided,
        AskAgain,
        AuthenticationError,
        ContentRefused,
        ContextOverflow,
        ModelError,
        OutcomeUnknown,
        Overloaded,
        QuotaExceeded,
        Refuse,
        StaleThread,
        StorageError,
        ThinkactError,
        ThreadBusy,
        ToolError,
        ToolsUnsupported,
        UsageError,
    )
    from thinkact.core.events import (
        Approve,
        Decision,
        Delta,
        Deny,
        Event,
        Pending,
        Provide,
        Retrying,
    )
    from thinkact.core.files import File
    from thinkact.core.journal import Journal
    from thinkact.core.messages import Call, Image, Limits, Message, Usage
    from thinkact.core.model import Model
    from thinkact.core.money import Budget, Price
    from thinkact.core.thread import Result, Thread
    from thinkact.engine.agent import Agent
    from thinkact.engine.guards import Guard
    from thinkact.engine.handoff import Handoff
    from thinkact.engine.history import Compact, Window
    from thinkact.engine.threads import ThreadInfo
    from thinkact.extensions.masking import mask_personal_data
    from thinkact.memory import Memory
    from thinkact.models import connect
    from thinkact.runs.notices import Notice
    from thinkact.runs.runner import Runner
    from thinkact.tools.context import Context
    from thinkact.tools.tool import Tool, tool
    from thinkact.tools.toolset import Toolset

__all__ = [
    "Agent",
    "AlreadyDecided",
    "Approve",
    "AskAgain",
    "AuthenticationError",
    "Budget",
    "Call",
    "Compact",
    "ContentRefused",
    "Context",
    "ContextOverflow",
    "Decision",
    "Delta",
    "Deny",
    "Event",
    "File",
    "Guard",
    "Handoff",
    "Image",
    "Journal",
    "Limits",
    "Memory",
    "Message",
    "Model",
    "ModelError",
    "Notice",
    "OutcomeUnknown",
    "Overloaded",
    "Pending",
    "Price",
    "Provide",
    "QuotaExceeded",
    "Refuse",
    "Result",
    "Retrying",
    "Runner",
    "StaleThread",
    "StorageError",
    "ThinkactError",
    "Thread",
    "ThreadBusy",
    "ThreadInfo",
    "Tool",
    "ToolError",
    "ToolsUnsupported",
    "Toolset",
    "Usage",
    "UsageError",
    "Window",
    "connect",
    "mask_personal_data",
    "tool",
]

if not TYPE_CHECKING:  # imported on first use, so that `thinkact --help` loads none of it
    _HOMES = {
        "Agent": "engine.agent",
        "Budget": "core.money",
        "Compact": "engine.history",
        "Context": "tools.context",
        "File": "core.files",
        "Guard": "engine.guards",
        "Handoff": "engine.handoff",
        "Journal": "core.journal",
        "Limits": "core.messages",
        "Memory": "memory",
        "Model": "core.model",
        "Notice": "runs.notices",
        "Price": "core.money",
        "Result": "core.thread",
        "Runner": "runs.runner",
        "Thread": "core.thread",
        "ThreadInfo": "engine.threads",
        "Tool": "tools.tool",
        "Toolset": "tools.toolset",
        "Window": "engine.history",
        "connect": "models",
        "mask_personal_data": "extensions.masking",
        "tool": "tools.tool",
        **dict.fromkeys(["Approve", "Decision", "Deny", "Pending", "Provide"], "core.events"),
        **dict.fromkeys(["Call", "Image", "Message", "Usage"], "core.messages"),
        **dict.fromkeys(["Delta", "Event", "Retrying"], "core.events"),
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'thinkact' has no attribute {name!r}")
        return getattr(import_module(f"thinkact.{_HOMES.get(name, 'core.errors')}"), name)

    def __dir__() -> list[str]:
        return __all__
