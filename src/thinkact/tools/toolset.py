"""A group of tools, and the hooks with which it takes part in a run."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from thinkact.core.events import Noted
from thinkact.core.messages import Call, Message
from thinkact.core.model import Pieces, Request, Send
from thinkact.core.thread import Thread
from thinkact.tools.context import Context
from thinkact.tools.tool import OPTIONS, FunctionTool, Tool


def marked_methods(owner: Any) -> list[Tool]:
    """An object's `@tool` methods in the order written, found without running a property."""
    names = dict.fromkeys(name for kind in reversed(type(owner).__mro__) for name in vars(kind))
    found: list[Tool] = []
    for name in names:
        member = inspect.getattr_static(owner, name)
        if isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if callable(member) and OPTIONS in getattr(member, "__dict__", ()):
            found.append(FunctionTool(owner if name == "__call__" else getattr(owner, name)))
    return found


class Toolset:
    """Subclass this to give an agent a group of tools, or to take part in its turns.

    Every method is optional. The hooks run in the order of the agent's `tools`, and each is given
    the run's `Context`. One toolset serves many runs at once, so keep no state of a run on it.
    """

    inherited = False
    """Whether its `before_call` and `around_model` also apply in sub-agents and after a hand-off.
    Toolsets that are equal apply once."""
    rewrites_from = ""
    """Characters at which `on_answer` may begin to change an answer. From the first of them the
    answer is not streamed but sent once it is final, as many clients cannot take text back."""

    @property
    def name(self) -> str:
        """The prefix for a discovered tool whose own name is taken."""
        return type(self).__name__.lower()

    @property
    def instructions(self) -> str:
        """Added to the system prompt, so it should not change between runs."""
        return ""

    @property
    def guarded_instructions(self) -> str:
        """In their place if the agent has result guards, which do not see the system prompt."""
        return self.instructions

    def tools(self) -> Sequence[Tool]:
        """The tools known when the agent is built: by default, the `@tool` methods."""
        return marked_methods(self)

    async def discover(self) -> Sequence[Tool]:
        """Tools that take I/O to learn of. Awaited before every run, so remember the answer."""
        return ()

    async def tools_for(self, tools: Sequence[Tool], context: Context[Any]) -> Sequence[Tool]:
        """Which tools this turn has, given all that it would have.

        Return the same `Tool` objects each time, as prompts are cached by them.
        """
        return tools

    async def before_turn(self, context: Context[Any]) -> str | Noted | None:
        """Called as a turn begins. The model reads what it returns just before the message."""
        return None

    async def after_turn(self, context: Context[Any]) -> None:
        """Called when a turn has been answered, has to wait or has failed. An error is logged.

        It can be called again for one turn, and after a crash not at all.
        """

    async def before_call(self, call: Call, tool: Tool, context: Context[Any]) -> str | None:
        """Called before a call runs or waits. Return a reason to make it wait for approval.

        Raise `ToolError` to skip the call, and the model is told those words.
        """
        return None

    def screens(self, thread: Thread) -> bool:
        """Whether `before_call` has anything to check in this thread yet. If not, it is skipped."""
        return True

    async def on_answer(self, answer: str, context: Context[Any]) -> str | None:
        """Called with an answer in text. Return text to replace it.

        Raise `AskAgain` to have the model answer again, if `context.may_ask_again`.
        """
        return None

    def view(self, message: Message, context: Context[Any]) -> Message:
        """What the model sees of a message. The thread keeps the original."""
        return message

    async def pinned(self, context: Context[Any]) -> str | None:
        """Text that must stay in view, word for word, when older messages are summarised."""
        return None

    def around_model(self, request: Request, context: Context[Any], proceed: Send) -> Pieces:
        """Wrap each model call, a summary's too. Yield what `proceed(request)` yields."""
        return proceed(request)

    async def while_running(self, runner: Any) -> None:
        """Work in the background for as long as a `Runner` of the agent is open."""

    async def on_erase(self, user: str) -> None:
        """Remove all that it keeps of a user, outside the journal."""

    async def aclose(self) -> None:
        """End connections and child processes. A later run may open them again."""


def overrides(toolset: Toolset, method: str) -> bool:
    """Whether a toolset defines a method itself. If not, the engine can skip calling it."""
    return getattr(getattr(toolset, method), "__func__", None) is not getattr(Toolset, method)
