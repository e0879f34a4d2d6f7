"""Asking the user, in a terminal. Slow to import."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.history import History
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.patch_stdout import patch_stdout

from thinkact import Approve, Decision, Deny, Pending, Provide, ThinkactError
from thinkact.cli.options import login
from thinkact.cli.text import tell

if TYPE_CHECKING:
    from thinkact.engine.threads import Threads

HISTORY_THREADS, HISTORY_MESSAGES = 10, 50
_CHOICES = {
    "approval": {"y": "approve", "yes": "approve", "是": "approve", "e": "edit", "edit": "edit"},
    "external": {"p": "provide", "provide": "provide"},
}
_NO = dict.fromkeys(("n", "no", "否"), "deny")


class Interrupted(Exception):
    """A prompt was taken away, to show something. `draft` is what had been typed."""

    def __init__(self, draft: str) -> None:
        self.draft = draft


class Prompter:
    """Asks for messages and decisions. Ctrl-C raises `KeyboardInterrupt`; Ctrl-D, `EOFError`."""

    def __init__(self, history: History | None = None) -> None:
        output = create_output(sys.stderr)
        if isinstance(output, Vt100_Output):
            # Only menus need the cursor's position, and some terminals never report it.
            output.enable_cpr = False
        self._session: PromptSession[str] = PromptSession(output=output, history=history)

    def line(self, label: str, default: str = "") -> str:
        prompt = FormattedText([("bold ansicyan", label)])
        self._session.app.erase_when_done = False
        return self._session.prompt(prompt, default=default).strip()

    def reply(self, label: str = "> ", default: str = "") -> str:
        while not (text := self.line(label, default)):
            default = ""
        return text

    def interrupt(self) -> None:
        """From any thread, have the prompt that is open erase itself and raise `Interrupted`."""
        app = self._session.app

        def leave() -> None:
            if app.future and not app.future.done():
                app.erase_when_done = True
                app.exit(exception=Interrupted(self._session.default_buffer.text))

        if loop := app.loop:
            with suppress(RuntimeError):  # it has just closed
                loop.call_soon_threadsafe(leave)

    @contextmanager
    def keeping_clear(self) -> Iterator[None]:
        """Put what other threads print above the prompt."""
        with create_app_session(output=self._session.output), patch_stdout(raw=True):
            yield

    def decide(self, pending: Pending, user: str | None) -> Decision:
        if pending.kind == "question":
            return Provide(self.reply())
        while not (decision := self.decision(self.reply(choices(pending)), pending, user)):
            pass
        return decision

    def decision(self, typed: str, pending: Pending, user: str | None) -> Decision | None:
        """The decision that a choice stands for, once the rest of it has been asked."""
        by = user or login()
        match _meaning(typed, pending):
            case "approve":
                return Approve(by=by)
            case "edit" if (arguments := self._edit(pending.call.arguments)) is not None:
                return Approve(arguments, by=by)
            case "provide":
                return Provide(self.line("Result: "))
            case "deny":
                return Deny(self.line("Reason (optional): "), by=by)
        return None

    def _edit(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """Let the user edit a call's arguments. Returns `None` if they empty the line."""
        written = json.dumps(arguments, ensure_ascii=False)
        text = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in written)
        while text := self.line("Arguments: ", text):
            try:
                if isinstance(edited := json.loads(text), dict):
                    return edited
                tell("Error", "The arguments are a JSON object, in { }.", "red")
            except ValueError as error:
                tell("Error", f"That is not JSON: {error}.", "red")
        return None


def choices(pending: Pending, *more: str) -> str:
    """The prompt for a call that waits."""
    first = "[y]es, [e]dit" if pending.kind == "approval" else "[p]rovide the result"
    *others, last = first, "[n]o", *more
    return f"{', '.join(others)}, or {last}? "


def is_choice(typed: str, pending: Pending) -> bool:
    return _meaning(typed, pending) is not None


def _meaning(typed: str, pending: Pending) -> str | None:
    words = _CHOICES.get(pending.kind)
    return (words | _NO).get(typed.strip().lower()) if words else None


class ChatHistory(History):
    """For the arrow keys: a user's messages in their latest threads.

    It has no file of its own, so a deleted thread or an erased user leaves nothing here.
    """

    def __init__(self, threads: Threads, user: str | None) -> None:
        super().__init__()
        self._threads, self._user = threads, user

    def load_history_strings(self) -> list[str]:
        texts: list[str] = []
        with suppress(ThinkactError):  # a chat with no history is better than none
            for info in self._threads.list(user=self._user, limit=HISTORY_THREADS):
                if len(texts) == HISTORY_MESSAGES:
                    break
                if info.user == self._user and (thread := self._threads.store.open(info.id)):
                    own = (e for e in reversed(thread.log) if e.thread_id == info.id)
                    said = (e.text for e in own if e.type == "message" and e.kind == "user")
                    texts += islice(said, HISTORY_MESSAGES - len(texts))
        return texts

    def store_string(self, string: str) -> None:
        """The journal stores it."""
