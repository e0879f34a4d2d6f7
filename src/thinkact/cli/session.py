"""Runs a thread's turns for `run`, `chat` and `resume`, and says how to carry it on."""

from __future__ import annotations

import copy
import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import Any

from thinkact import (
    Agent,
    Decision,
    Deny,
    Event,
    Pending,
    Result,
    ThinkactError,
    Thread,
    ThreadBusy,
    UsageError,
)
from thinkact.cli import attachments, saved_options
from thinkact.cli.building import notify_arguments, open_threads, workspace_of
from thinkact.cli.changes import Changes
from thinkact.cli.failures import AT_REST, CutShort
from thinkact.cli.options import Options
from thinkact.cli.running import CommandRunner
from thinkact.cli.text import exact, one_line, tell
from thinkact.cli.views import View
from thinkact.cli.views.rows import Line, Row, failure_row, pending_row
from thinkact.engine.admission import Content, Post, RunRequest
from thinkact.engine.callers import run_blocking
from thinkact.runs.notifications import UNSEEN_SECONDS
from thinkact.runs.runner import TIDY_SECONDS
from thinkact.toolsets.undo import has_downloads

Decisions = Mapping[str, Decision]
During = Callable[[], AbstractContextManager[None]]
"""Gives what is to be open while a run is shown."""

FOLLOW_SECONDS = 0.1


class Session:
    def __init__(
        self,
        agent: Agent[Any],
        options: Options,
        view: View,
        thread_id: str,
        old: Thread | None,
        output: Path,
    ) -> None:
        self.thread_id = thread_id
        self.user = options.user
        self.interactive = is_interactive(options)
        self.view = view
        self.latest: Result[Any] | None = None
        self.waiting = old.pending if old else []
        approve = (lambda _: True) if options.yes else None
        self.runner = CommandRunner(
            agent, options, thread_id, approve=approve, **notify_arguments(options)
        )
        self._agent = agent
        self._options = options
        self._output = output
        self._foreign = old if old and not agent.owns(old) else None
        """The thread, while its latest turn is another agent's."""
        self._began = old.began if old else None
        self._saved: bool | None = None
        """Whether the options are remembered; `None` until this process has added an event."""
        self._record = saved_options.record_of(options)
        self._seconds = 0.0
        self._seen = len(old.log) if old else 0
        """How many of the thread's events need no showing."""
        self._questions = {pending.id: pending.question for pending in self.waiting}
        self._files: set[object] = set()
        self._begun = threading.Event()
        """Clear while a run in the foreground has yet to record its request."""
        self._begun.set()
        view.narrator.thread_id = thread_id
        view.narrator.language = old.turn.language if old else "en"

    def turn(
        self,
        message: Content | None,
        decisions: Decisions | None = None,
        *,
        wait_if_busy: bool = False,
    ) -> Result[Any]:
        """Run a turn until it ends, or until it waits for something that cannot be asked here.

        `wait_if_busy` waits for another process's claim to expire, as a dead one's will.
        """
        with self._advising():
            result = self._run(message, decisions or {}, wait_if_busy=wait_if_busy)
            while result.status == "waiting" and (further := self._decide(result.pending)):
                result = further
            self.view.flush(result)
            self._present(result)
        return result

    def step(self, message: Content | None, decisions: Decisions, *, during: During) -> None:
        """Run until the turn ends or waits, and ask nothing."""
        with self._advising():
            result = self._run(message, decisions, during=during)
            self.view.flush(result)
            self._present(result)

    def submit(
        self, message: Content | None, decisions: Decisions, request_id: str | None = None
    ) -> None:
        """Send to a thread that may be running, from any thread. `catch_up` shows the outcome."""
        self._begun.wait()
        self.runner.submit(
            message,
            thread=self.thread_id,
            decisions=decisions,
            user=self.user,
            request_id=request_id,
            timezone=self._options.timezone,
        )

    def post(self, text: str, post: Post) -> Thread:
        """Record a reply or a hand-back from the staff, and run nothing."""
        runner = self.runner
        with runner.notifying(self.thread_id, self._seen, seen=False):
            thread: Thread = run_blocking(
                lambda _: self._agent.aaccept([text, post], thread=self.thread_id)
            )
        self._seen = len(thread.log)
        if runner.notifier.channels and post.kind == "staff_reply":
            run_blocking(lambda _: runner.notifier.stop(TIDY_SECONDS))
            time.sleep(UNSEEN_SECONDS)  # its notice is sent only if no reader has had it by then
        return thread

    def has_news(self) -> bool:
        """Whether a reminder, the staff or another process has added to what a chat shows."""
        return self._has_rung() is not None or bool(self._unseen())

    def catch_up(self, during: During = nullcontext) -> None:
        """Show that news. A run of this process's is followed to its end."""
        while other := self._has_rung():
            aside = copy.copy(self)
            aside.thread_id, aside._seen = other, self.runner.fence.rung.pop(other)
            self.view.note(f"In thread {other}:")
            self.view.narrator.thread_id = other
            try:
                aside._follow(nullcontext)
            finally:
                self.view.narrator.thread_id = self.thread_id
            if aside.waiting:
                aside._saved = True
                aside.advise()
        if self.runner.live(self.thread_id) or self._unseen():
            self._follow(during)

    def _has_rung(self) -> str | None:
        """Another thread in which a reminder's turn has run, and has not been shown."""
        return next((id_ for id_ in [*self.runner.fence.rung] if not self.runner.live(id_)), None)

    def _unseen(self) -> Sequence[Event]:
        return self._agent.threads.events(self.thread_id, self._seen)

    def _follow(self, during: During) -> None:
        began, has_result, live = time.monotonic(), False, True
        with self._advising():
            try:
                with self.view.working("Reading"), during():
                    while live:
                        live = bool(self.runner.live(self.thread_id))
                        for event in self._unseen():
                            self._seen += 1
                            has_result |= event.type in ("answer", "paused", "refused")
                            self._show(event)
                            self.view.flush()
                            if event.type == "failed":
                                self.view.row(failure_row(event))
                        time.sleep(FOLLOW_SECONDS * live)
            except KeyboardInterrupt:
                if self.runner.live(self.thread_id):
                    run_blocking(lambda _: self.runner.acancel(self.thread_id))
                raise
            self.runner.saw(self.thread_id, self._seen)
            thread = self._agent.threads.get(self.thread_id)
            if thread is None or len(thread.log) > self._seen:  # that is shown next time
                return
            self.waiting = thread.pending
            if has_result and thread.status in (*AT_REST, "waiting"):
                self._seconds = time.monotonic() - began
                self._present(run_blocking(lambda _: self._agent.aresult(thread)))

    def _present(self, result: Result[Any]) -> None:
        self.latest, self.waiting = result, result.pending
        for file in result.files:
            if (key := (result.thread.id, result.thread.turn.number, file)) not in self._files:
                self.view.saved(file, attachments.save(file, self._output))
                self._files.add(key)
        self.view.result(result, self._seconds)
        if not self.interactive:
            for pending in result.pending:
                self.view.row(pending_row(pending))

    def advise(self) -> None:
        """Print the commands that decide what the thread waits for."""
        if self._options.yes and any(pending.suspect for pending in self.waiting):
            self.view.note(_why_yes_stopped(self.latest))
        if self.waiting:
            self.view.commands(_decision_commands(self._command("resume"), self.waiting))
        if self.latest and self.latest.thread.human:
            reply, back = (self._command("threads", verb) for verb in ("reply", "hand-back"))
            self.view.commands(f"To reply, or to hand it back:\n  {reply} 'TEXT'\n  {back}")

    def changes(self) -> Changes:
        """What this thread has done to its workspace."""
        folder = workspace_of(self._agent.tools) or self._options.workspace or "."
        return Changes(folder, self.thread_id, as_json=self._options.json, in_chat=True)

    def _check_agent(self, message: Content | None, decisions: Decisions) -> None:
        """Refuse to finish a turn that another agent began. Starting a new turn is allowed."""
        if not (thread := self._foreign):
            return
        same_name = thread.agent == self._agent.name
        starts_turn = message is not None and not thread.pending
        denies = decisions and all(isinstance(each, Deny) for each in decisions.values())
        if not (starts_turn or thread.status in AT_REST or (same_name and denies)):
            whose = "an agent with other tools" if same_name else f"the agent {thread.agent!r}"
            renamed = " If its tools were renamed, --deny the calls that wait." * same_name
            raise UsageError(
                f"Thread {thread.id!r} is in mid-turn with {whose}. Name that agent with "
                f"--agent FILE.toml or --agent MODULE:NAME.{renamed}"
            )
        self._foreign = None

    def _decide(self, waiting: list[Pending]) -> Result[Any] | None:
        """Ask about the first pending call, and run on. Returns `None` if nobody answers.

        Decisions are recorded one at a time, so that leaving loses none.
        """
        if not self.interactive:
            return None
        from thinkact.cli.prompts import Prompter

        pending = waiting[0]
        self.view.flush()
        self.view.row(pending_row(pending))
        while True:
            try:
                decision = Prompter().decide(pending, self._options.user)
            except EOFError:
                return None
            try:
                return self._run(None, {pending.id: decision})
            except UsageError as error:  # an edit that does not fit the tool
                if not (error.thread and pending in error.thread.pending):
                    raise
                tell("Error", str(error), "red")

    def _show(self, event: Event) -> None:
        """Show an event, and what `--yes` has agreed to, which may warn of a lasting change."""
        if event.type == "paused":
            self._questions[event.pending.id] = event.pending.question
        elif event.type == "decided":
            question = self._questions.pop(event.pending_id, None)
            if question and event.by == "--yes":
                self.view.row(Row("approval", [Line(exact(one_line(question)))]))
        self.view.event(event)

    def _run(
        self,
        message: Content | None,
        decisions: Decisions,
        *,
        wait_if_busy: bool = False,
        during: During = nullcontext,
    ) -> Result[Any]:
        def on_busy() -> None:
            self.view.note("Another process holds this thread. Waiting up to 10 s for it.")

        self._check_agent(message, decisions)
        if message is not None and not self.waiting:
            self._seconds = 0.0
        started, zone = time.monotonic(), self._options.timezone
        request = RunRequest(message, self.thread_id, decisions, self.user, timezone=zone)
        stream = self.runner.stream(
            request, spent=self._seconds, on_busy=on_busy if wait_if_busy else None
        )
        notifying = self.runner.notifying(self.thread_id, self._seen)
        with notifying, self.view.working("Reading"), ExitStack() as shown, closing(stream):
            self._begun.clear()
            try:
                shown.enter_context(during())
                for event in stream:
                    self._begun.set()
                    if event.type == "done":
                        result = event.result
                    else:
                        self._remember(event)
                        self._show(event)
            finally:
                self._begun.set()
        self._seconds += time.monotonic() - started
        self._seen = len(result.thread.log)
        return result

    def _remember(self, event: Event) -> None:
        """Save the options at the first stored event: the run is accepted, and no tool has run."""
        if self._saved is None and (now := getattr(event, "time", None)) is not None:
            began = now if self._began is None else self._began
            self._saved = saved_options.remember(self.thread_id, began, self._record)

    def _command(self, *words: str) -> str:
        return _command_for(words, self._options, self.thread_id, saved=bool(self._saved))

    @contextmanager
    def _advising(self) -> Iterator[None]:
        """Add to any error the command that carries the thread on."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, ThreadBusy):
                with suppress(ThinkactError):  # the error says how it ended, so a chat need not
                    if thread := self._agent.threads.get(self.thread_id):
                        self._seen, self.waiting = len(thread.log), thread.pending
            self.view.drop_answer()
            moved = self._saved is not None and not isinstance(error, UsageError)
            hint = f"To carry on:\n  {self._command('resume')}" if moved else ""
            raise CutShort(self.thread_id, hint) from error


def is_interactive(options: Options) -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() and not options.json


def _why_yes_stopped(result: Result[Any] | None) -> str:
    words = "--yes approves no call that a stranger's text may have chosen."
    if result and has_downloads(result.thread):
        words += (
            " What a command may have downloaded counts as such text. If you trust all that"
            " commands can reach, run the task in a new thread with --trust-commands."
        )
    return words


def _command_for(verb: Sequence[str], options: Options, thread_id: str, *, saved: bool) -> str:
    """A command that acts on a thread. If its options are `saved`, most are left out."""
    words = ["thinkact", *verb, f"--thread={thread_id}" if thread_id.startswith("-") else thread_id]
    given = {
        name: getattr(options, name) for name in ("journal", *saved_options.KEPT, "yes", "json")
    }
    # A thread in an agent's own journal can be found only through that agent.
    in_agents_own = (
        options.agent and not options.journal and not open_threads(Options()).info(thread_id)
    )
    journal = os.environ.get("THINKACT_JOURNAL")
    if journal and "://" not in journal and not (options.journal or in_agents_own):
        given["journal"] = saved_options.anchored(Options(journal=journal)).journal
    if options.agent is None:
        given["workspace"] = options.workspace or os.getcwd()
    for name, value in given.items():
        shown = saved_options.without_secret(value)
        finds_it = name == "journal" or (name == "agent" and in_agents_own)
        needed = finds_it or not saved or name in ("yes", "json") or shown != value
        if needed and value is not None and value is not False:
            for each in shown if isinstance(shown, list) else [shown]:
                words += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
    return shlex.join(words)


def _decision_commands(resume: str, pending: Sequence[Pending]) -> str:
    lines = []
    for item in pending:
        name, key = one_line(item.call.name), shlex.quote(item.id)
        deny = f"  {resume} --deny {key} --reason 'WHY'"
        if item.kind == "approval":
            lines += [f"To approve or deny {name}:", f"  {resume} --approve {key}", deny]
        elif item.kind == "external":
            provide = f"  {resume} --provide {key}='RESULT'"
            lines += [f"To give the result of {name}, or refuse:", provide, deny]
        elif len(pending) == 1:
            lines += ["To answer:", f"  {resume} 'ANSWER'"]
        else:
            question = one_line(item.question)[:60]
            lines += [f'To answer "{question}":', f"  {resume} --provide {key}='ANSWER'"]
    return "\n".join(lines)
