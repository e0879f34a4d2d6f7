"""A block of code as a call with a thread inside it, where each of its own calls is recorded.

A block is never run a second time: its clock and random numbers would differ. Where it cannot
go on from a snapshot, the model is told which of its calls were made.
"""

from __future__ import annotations

import base64
import os
import signal
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pydantic_monty as monty

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import Refuse, ToolError
from thinkact.core.events import CallFinished, Suspended
from thinkact.core.messages import Call, Json, Limits
from thinkact.core.moves import account_of
from thinkact.core.observation import as_stored, observe, value_of
from thinkact.core.protocol import ASK_USER, RUN_PYTHON, python_name
from thinkact.core.secrets import hide_secrets
from thinkact.core.state import Job
from thinkact.core.wording import say
from thinkact.engine.guards import guarded_question
from thinkact.engine.loop import finish_calls
from thinkact.engine.run import NestingTool, Parked, Run, Settings
from thinkact.tools.digits import as_spelled_in

T = TypeVar("T")

MAX_CALLS = 1000
LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": 30,
    "max_memory": 256 * 2**20,
    "max_suspensions": 3 * MAX_CALLS,  # Monty also stops for a name, the clock or a sleep
}


def _parameters(code: str) -> None: ...


class CodeBlock(NestingTool):
    """The tool behind the `code` protocol. Each call of it runs one block."""

    independent = True  # each call inside it is checked for itself
    intercepted = False  # interceptors see each call inside it instead

    def __init__(self) -> None:
        super().__init__(RUN_PYTHON, _parameters, exclusive=True)

    def settings_inside(self, outer: Settings) -> Settings:
        return replace(outer, limits=Limits(steps=None))

    async def enter(self, run: Run, job: Job, arguments: Json) -> Any:
        # A start with no inner event means that the block made no call, so nothing is repeated.
        inner = run.inside(job, self.settings_inside(run.settings))
        inner.catalog = run.catalog
        block = _Block(inner, arguments["code"])
        try:
            return await block.run()
        finally:
            await block.interpreter.close()


class _Block:
    def __init__(self, run: Run, code: str) -> None:
        self._run = run
        self._code = code
        names = [*run.catalog.tools, *[ASK_USER] * run.ask_user]
        self._names = {python_name(name): name for name in names if name != RUN_PYTHON}
        self.interpreter = Interpreter(self._names)
        self._earlier = ""
        """What was printed before a pause, and notes on approvers' edits."""

    async def run(self) -> Any:
        state, language = self._run.state, self._run.state.turn.language
        try:
            at = await (self._pick_up() if state.suspended else self.interpreter.start(self._code))
            while isinstance(at, Reached):
                at = await self._call(at)
        except BlockFailed as failure:
            hint = "\n" + say(language, "block_fresh") if "NameError" in str(failure) else ""
            problem = f"{failure}{hint}{account_of(state)}\n{self._printed()}"
            raise ToolError(problem.strip()) from None
        value = "" if at.value is None else observe(at.value).text
        text = (self._printed() + value).rstrip() or say(language, "block_silent")
        images = [image for result in state.messages for image in result.images]
        return [text, *images] if images else text

    def _printed(self) -> str:
        return self._earlier + self.interpreter.printed

    async def _pick_up(self) -> Reached | Ended:
        """Carry on after a pause or a crash.

        The open call is finished first, because the block itself may turn out to be lost.
        """
        run, state = self._run, self._run.state
        await finish_calls(run)
        if state.jobs:
            raise Parked
        assert state.suspended
        self._earlier = state.suspended.printed
        lost = BlockFailed(say(state.turn.language, "block_lost"))
        if not state.suspended.snapshot:
            raise lost
        try:
            await self.interpreter.restore(state.suspended.snapshot)
        except (BlockFailed, ValueError) as error:  # as from another version of Monty
            raise lost from error
        return await self._hand_back()

    async def _call(self, reached: Reached) -> Reached | Ended:
        run, state = self._run, self._run.state
        if run.spent == "seconds":
            raise BlockFailed(say(state.turn.language, "seconds"))
        if len(state.messages) >= MAX_CALLS:  # one to a call, and they outlast a pause
            raise BlockFailed(say(state.turn.language, "block_calls", limit=MAX_CALLS))
        try:
            call = self._as_call(reached)
        except Exception as error:  # a tool's own validator may raise anything
            problem = hide_secrets(f"{reached.function}: {error}")
            return await self.interpreter.resume(None, TypeError(problem))
        try:
            call = await guarded_question(run, call)
        except Refuse as refusal:
            call, words = replace(call, arguments={}), str(refusal)
            refused = CallFinished(call, words, "skipped", refusal=words, thread_id=state.id)
            run.log.record(Suspended(call, thread_id=state.id), refused)
            return await self._hand_back()
        run.log.record(Suspended(call, thread_id=state.id))
        await finish_calls(run)
        if state.jobs:
            snapshot = await self.interpreter.snapshot()
            run.log.record(Suspended(call, snapshot, self._printed(), thread_id=state.id))
            raise Parked
        return await self._hand_back()

    async def _hand_back(self) -> Reached | Ended:
        state = self._run.state
        (job,) = state.results
        result = job.result
        assert result
        self._earlier += job.edit_note(state.turn.language)
        if result.outcome == "ok":
            return await self.interpreter.resume(value_of(result.output, result.structured))
        kind = PermissionError if result.outcome == "denied" else RuntimeError
        return await self.interpreter.resume(None, kind(result.output))

    def _as_call(self, reached: Reached) -> Call:
        name = self._names[reached.function]
        tool = self._run.catalog.tools.get(name)
        parameters = list(tool.parameters["properties"]) if tool else ["question"]
        if len(reached.positional) > len(parameters):
            raise TypeError(f"too many values for ({', '.join(parameters)})")
        arguments = dict(zip(parameters, reached.positional, strict=False))
        if twice := arguments.keys() & reached.named.keys():
            raise TypeError(f"{min(twice)} is given twice")
        arguments = as_spelled_in(self._code, as_stored(arguments | reached.named))
        call = self._run.catalog.checked(Call(name, arguments))
        if tool:
            self._run.catalog.tools[call.name].bind(call.arguments, self._run.context())
        elif list(arguments) != parameters:
            raise TypeError("it takes one question")
        return call


class BlockFailed(Exception):
    """Holds the traceback, or whatever else stopped the interpreter."""


@dataclass(frozen=True, slots=True)
class Reached:
    function: str
    positional: tuple[Any, ...]
    named: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Ended:
    value: Any


class Interpreter:
    """A block of Python in a Monty worker process, which stops at every call to a tool.

    It uses Monty's blocking interface on threads, as the async one can abort a process at exit.
    """

    def __init__(self, functions: Collection[str]) -> None:
        self._functions = {name: _named(name) for name in functions}
        self._printed = monty.CollectString()
        self._stack = ExitStack()
        self._busy = threading.Lock()
        self._closing = False
        self._worker: int | None = None
        self._paused: monty.FunctionSnapshot | None = None

    @property
    def printed(self) -> str:
        return self._printed.output

    async def start(self, code: str) -> Reached | Ended:
        return await self._step(lambda: self._session().feed_start(code, **self._host()))

    async def restore(self, snapshot: str) -> None:
        state = base64.b64decode(snapshot)
        await self._step(lambda: self._session().load_snapshot(state, **self._host()))

    async def resume(self, value: Any, error: Exception | None = None) -> Reached | Ended:
        result: monty.ExternalResult = {"exception": error} if error else {"return_value": value}
        return await self._step(lambda: self._at_call().resume(result))

    async def snapshot(self) -> str:
        return base64.b64encode(await self._in_thread(self._at_call().dump)).decode()

    async def close(self) -> None:
        self._closing = True
        if self._busy.locked() and self._worker:  # cancelled in mid-computation
            with suppress(OSError):
                os.kill(self._worker, signal.SIGTERM)
        await self._in_thread(self._stack.close)

    def _at_call(self) -> monty.FunctionSnapshot:
        assert self._paused
        return self._paused

    def _host(self) -> dict[str, Any]:
        return {"print_callback": self._printed, "external_lookup": self._functions}

    def _session(self) -> monty.MontySession:
        pool = self._stack.enter_context(monty.Monty(max_processes=1))
        session = self._stack.enter_context(
            pool.checkout(script_name="block", limits=LIMITS, os_policy={"sleep": "zero"})
        )
        self._worker = session.worker_pid
        if self._closing:  # too early for `close` to find the worker
            raise BlockFailed
        return session

    async def _step(self, move: Callable[[], Any]) -> Reached | Ended:
        def to_next_call() -> Reached | Ended:
            at = move()
            while not isinstance(at, monty.MontyComplete):
                is_call = isinstance(at, monty.FunctionSnapshot) and not at.is_os_function
                if is_call and at.function_name in self._functions:
                    self._paused = at
                    return Reached(at.function_name, at.args, at.kwargs)
                at = at.resume_auto()  # which refuses files, the environment and unknown names
            return Ended(at.output)

        return await self._in_thread(to_next_call)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def alone() -> T:
            with self._busy:
                try:
                    return work()
                except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                    raise BlockFailed(error.display()) from error
                except monty.MontyError as error:
                    raise BlockFailed(str(error)) from error

        return await in_new_thread(alone)


def _named(name: str) -> Callable[[], None]:
    def stand_in() -> None:
        """Lets code hold a tool in a variable. Calling it stops the block under this name."""

    stand_in.__name__ = name
    return stand_in
