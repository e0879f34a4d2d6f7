"""A chat: its prompt, typing while the agent works, and what happens while the user is away."""

from __future__ import annotations

import os
import re
import shlex
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stdout,
    suppress,
)
from typing import TYPE_CHECKING, Any

import typer

from thinkact import File, Pending, Result, ThinkactError, ThreadBusy, UsageError
from thinkact.cli import failures
from thinkact.cli.attachments import read_files
from thinkact.cli.process import Terminated
from thinkact.cli.session import Decisions, Session
from thinkact.cli.views.rows import pending_row
from thinkact.core.decoding import decode
from thinkact.core.messages import new_id
from thinkact.engine.admission import Content
from thinkact.engine.attachments import MAX_FILES
from thinkact.engine.callers import run_blocking

if TYPE_CHECKING:
    from thinkact.cli.keyboard import Keyboard

LEAVE = ("/exit", "/quit")
POLL_SECONDS = 0.3
_ON_CHANGES = ("/undo", "/redo", "/diff")


class _Chat:
    """What a chat in a terminal and one on a pipe share."""

    def __init__(self, session: Session, files: list[File]) -> None:
        self._session = session
        self._view = session.view
        self._files = files
        """To go with the next message."""
        run_blocking(lambda _: session.runner.__aenter__())

    def _message(self, text: str) -> Content:
        files, self._files = self._files, []
        return [text, *files] if files else text

    def _command(self, line: str) -> bool:
        """Carry out a /command. False for any other line, which is the model's."""
        command, *rest = line.split(maxsplit=1)
        if command.lower() == "/file":
            self._attach("".join(rest))
        elif command.lower() in _ON_CHANGES:
            self._on_changes(command.lower(), "".join(rest).lower().split())
        else:
            return False
        return True

    def _attach(self, written: str) -> None:
        paths = [written]
        if not os.path.exists(os.path.expanduser(written)):
            with suppress(ValueError):  # a terminal quotes the paths that are dropped on it
                paths = shlex.split(written)
        if not paths or len(self._files) + len(paths) > MAX_FILES:
            raise UsageError(f"/file takes a path. A message may have {MAX_FILES} files.")
        self._files += read_files(paths)
        self._view.note(f"With your next message: {', '.join(file.name for file in self._files)}")

    def _on_changes(self, command: str, words: list[str]) -> None:
        force = command != "/diff" and "--force" in words
        rest = " ".join(word for word in words if not (force and word == "--force"))
        if not (found := re.fullmatch(r"(?:--turn[ =]([0-9]{1,9}))?", rest)):
            takes = "--turn N" if command == "/diff" else "--turn N and --force"
            raise UsageError(f"{command} takes only {takes}.")
        turn = int(found[1]) if found[1] else None
        if command == "/diff":
            self._session.changes().show(turn)
        else:
            self._session.changes().reverse(turn, force=force, redo=command == "/redo")

    @contextmanager
    def _watching(self, on_news: Callable[[], object]) -> Iterator[None]:
        """While the block waits for the user, call `on_news` in a thread whenever there is any."""
        ended = threading.Event()

        def watch() -> None:
            try:
                while not ended.wait(POLL_SECONDS):
                    if self._session.has_news():
                        on_news()
            except (ThinkactError, OSError, failures.CutShort) as error:
                failures.report(error, as_json=False)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


class PipedChat(_Chat):
    """Each line is a message, which is answered before the next is read."""

    def run(self) -> Result[Any] | None:
        session = self._session
        while True:
            with redirect_stdout(sys.stderr), self._watching(session.catch_up):
                line = sys.stdin.buffer.readline()
            session.catch_up()
            if not line or (text := decode(line).text.strip()) in LEAVE:
                return session.latest
            if text and not self._command(text):
                session.turn(self._message(text), wait_if_busy=True)


class TerminalChat(_Chat):
    def __init__(self, session: Session, files: list[File]) -> None:
        from thinkact.cli.keyboard import Keyboard
        from thinkact.cli.prompts import ChatHistory, Prompter

        super().__init__(session, files)
        history = ChatHistory(session.runner.agent.threads, session.user)
        self._prompter, self._decider = Prompter(history), Prompter()
        self._keyboard: Keyboard = Keyboard(self._view.typing, self._typed)
        self._steers = os.name == "posix" and self._view.draws_typing
        self._later: deque[str] = deque()
        """Commands that were typed during a run, and wait for its end."""

    def run(self) -> None:
        hint = "Type while it works to steer it. Ctrl-C stops a turn. Ctrl-D leaves."
        self._view.note(f"{hint}\n/file PATH attaches, /diff shows changes, /undo takes them back.")
        with suppress(EOFError), self._keyboard.held() if self._steers else nullcontext():
            while True:
                with self._reporting():  # apart, so that a broken journal still leaves a prompt
                    self._session.catch_up(self._listening)
                with self._reporting():
                    self._next()
        self._session.advise()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Report an error or a Ctrl-C, and let the chat go on."""
        try:
            yield
        except ThinkactError as error:
            failures.report(error, as_json=False)
        except Terminated:
            raise
        except KeyboardInterrupt:
            self._keyboard.draft = ""
        except failures.CutShort as stop:
            if isinstance(stop.__cause__, Terminated | OSError):
                raise
            stop.advice = ""  # the next message carries on
            failures.report(stop, as_json=False)

    def _next(self) -> None:
        """Take one line, and act on it."""
        from thinkact.cli.prompts import choices, is_choice

        session = self._session
        # A message answers a question, so that is what the user must be looking at.
        pending = min(session.waiting, key=lambda each: each.kind != "question", default=None)
        call = pending if pending and pending.kind != "question" else None
        if self._later:
            line = self._later.popleft()
        elif not (line := self._read(pending, choices(call, "a message") if call else "> ")):
            return
        if line in LEAVE:
            raise EOFError
        if call and is_choice(line, call):
            if decision := self._decider.decision(line, call, session.user):
                self._send(None, {call.id: decision})
        elif not self._command(line):
            session.catch_up(self._listening)
            self._send(self._message(line), {})

    def _read(self, pending: Pending | None, label: str) -> str:
        """The user's next line, or "" if news came first. What they had typed is then kept."""
        from thinkact.cli.prompts import Interrupted, is_choice

        if pending:
            self._view.row(pending_row(pending))
        else:
            typer.echo(err=True)
        prompter = self._prompter if label == "> " else self._decider
        draft, self._keyboard.draft = self._keyboard.draft, ""
        if pending and is_choice(draft, pending):  # it was typed before this call was shown
            draft = ""
        try:
            with prompter.keeping_clear(), self._watching(prompter.interrupt):
                return prompter.reply(label, draft)
        except Interrupted as news:
            self._keyboard.draft = news.draft
            return ""

    def _send(self, message: Content | None, decisions: Decisions) -> None:
        session = self._session
        try:
            session.step(message, decisions, during=self._listening)
        except failures.CutShort as stop:
            if not isinstance(stop.__cause__, ThreadBusy) or stop.__cause__.thread:
                raise
            session.submit(message, decisions)  # a reminder or another process has just got in

    def _listening(self) -> AbstractContextManager[None]:
        return self._keyboard.listening() if self._steers else nullcontext()

    def _typed(self, line: str) -> None:
        """Take a line that was typed during a run. A message steers that run."""
        if line in LEAVE or line.split()[0].lower() in _ON_CHANGES:
            self._later.append(line)
            return
        request_id = new_id()
        try:
            if not self._command(line):
                self._view.unread(request_id, line)
                self._session.submit(self._message(line), {}, request_id)
        except Exception as error:  # no caller would hear of it
            self._view.unread(request_id, None)
            self._keyboard.draft = self._keyboard.draft or line
            failures.report(error, as_json=False)
