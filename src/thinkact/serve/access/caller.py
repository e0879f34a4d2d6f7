"""`Caller`, through which routes do everything."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar

from starlette.requests import Request

from thinkact import File, Image, Thread, Tool, Usage, UsageError
from thinkact.core import events as ev
from thinkact.core import model
from thinkact.core.clock import check_zone
from thinkact.core.concurrency import in_new_thread
from thinkact.core.events import Decision
from thinkact.core.files import files_in
from thinkact.core.messages import Json, new_id
from thinkact.core.observation import MAX_CHARACTERS
from thinkact.core.past import at_hand
from thinkact.core.state import Status
from thinkact.core.thread import check_name
from thinkact.engine.admission import Post
from thinkact.engine.attachments import MAX_FILES, picture_of
from thinkact.engine.callers import call_hook
from thinkact.extensions.budget import Meter
from thinkact.runs.submission import Submission
from thinkact.serve.access import client_input, deciding
from thinkact.serve.access.filtering import Feed, Viewer
from thinkact.serve.access.guarding import ClientGuards
from thinkact.serve.access.inheriting import HistorySource, inheriting
from thinkact.serve.access.reader import ConversationReader
from thinkact.serve.access.remembered import UserFacts
from thinkact.serve.access.shown import Card, Conversation, Placed, Transcript
from thinkact.serve.conversations import Conversations, Location, Log, branch_of
from thinkact.serve.errors import Refusal, bad_request, not_found
from thinkact.serve.tickets import RequestAttempt, Ticket

if TYPE_CHECKING:
    from thinkact.memory import Entry

P = ParamSpec("P")
T = TypeVar("T")
Parts = Sequence[str | Image | File]


def caller_of(request: Request) -> Caller:
    """The request's `Caller`. `RouteChecks` attaches it, so an unchecked route has none."""
    caller: Caller = request.scope["thinkact.caller"]
    return caller


def _filtered(
    method: Callable[Concatenate[Caller, P], Awaitable[T]],
) -> Callable[Concatenate[Caller, P], Coroutine[Any, Any, T]]:
    """Make a method raise only `Refusal`s whose text this caller may read."""

    @functools.wraps(method)
    async def filtered(self: Caller, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await method(self, *args, **kwargs)
        except Exception as error:
            raise self._viewer.refusal(error) from None

    return filtered


class Caller:
    """The sender of a request, with the actions that a route can take on her behalf.

    `user` is `None` for the developer at a console, who may open every conversation.
    """

    def __init__(self, conversations: Conversations, viewer: Viewer) -> None:
        self.user = viewer.user
        self.inspects = viewer.inspects
        self.signed_in = viewer.rules.signed_in
        self.is_one_person = viewer.user is not None or not viewer.rules.keyed
        self.agent_name = conversations.agent.name
        self.agent_description = viewer.description_of(conversations.agent)
        self._conversations = conversations
        self._threads = conversations.threads
        self._viewer = viewer
        self._reader = ConversationReader(conversations, viewer)
        self._guards = ClientGuards(conversations, viewer)
        self._new: tuple[Conversation, Location] | None = None
        """What `open` last found not to exist, which saves the first `send` a second look."""

    def as_user(self, user: str | None, *, inspects: bool = True) -> Caller:
        """Act as the user that the request names. The name is ignored if the caller signed in.

        Args:
            inspects: False if that user reads the reply herself, and so must see no steps.
        """
        if self.signed_in or not user:
            return self
        try:
            check_name(user, "user")
        except UsageError as error:
            raise bad_request(str(error)) from None
        viewer = replace(self._viewer, user=user, inspects=inspects and self.inspects)
        return Caller(self._conversations, viewer)

    @_filtered
    async def open(self, name: str | None, key: str | None = None) -> Conversation:
        """The caller's conversation of that name, which need not exist yet.

        With no name it is a new one, and the same `key` gives the same one again.
        """
        # Where people share a key, a message that names nobody must not join anyone's thread.
        any_owner = self.user is None and not self._viewer.rules.keyed
        location = await self._conversations.locate(self.user, name, key, any_owner=any_owner)
        conversation = await self._reader.summary(location)
        self._new = None if location.info else (conversation, location)
        return conversation

    @_filtered
    async def find(self, name: str, owner: str | None = None) -> Conversation:
        """An existing conversation. Another's is found only by its deciders and staff."""
        wanted = Conversation(name, owner or self.user)
        if self.signed_in and not (owner or (await self.open(name)).exists):
            wanted = Conversation(name, None)  # the application may have begun it for no user
        return await self._reader.summary(await self._reader.locate(wanted, as_decider=True))

    @_filtered
    async def conversations(
        self,
        *,
        status: Status | Literal["running"] | None = None,
        words: str = "",
        limit: int = 100,
        offset: int = 0,
    ) -> tuple[list[Conversation], int | None]:
        """List the caller's conversations, latest first, with the next page's offset if any."""
        return await self._reader.list_conversations(status, words, limit, offset)

    @_filtered
    async def read(self, conversation: Conversation) -> Transcript:
        location = await self._reader.locate(conversation, as_decider=True)
        waits = location.info and location.info.pending
        held = await self._conversations.runner.held.events() if waits else []
        inbox = await self._conversations.unread(location)
        thread = await self._conversations.read(location)
        return await self._reader.transcript(location, thread, held, inbox)

    @_filtered
    async def since_last_message(self, conversation: Conversation, end: int | None) -> Placed:
        """The events from the user's last message on, of those before position `end`."""
        if not conversation.exists:
            return []
        location = await self._reader.locate(conversation, as_decider=True)
        first, log = await self._lately(location, end)
        start = max((at for at, event in enumerate(log) if _is_users(event)), default=0)
        event_filter = self._reader.filter_for(location)
        await event_filter.recall(log[:start])
        placed = enumerate(log[start:], first + start)
        return [(at, shown) for at, e in placed if (shown := await event_filter.event(e))]

    async def _lately(self, location: Location, end: int | None) -> tuple[int, Log]:
        """The latest events before `end`, and the first one's position.

        They reach back to a message of the user's, and a long thread's older ones are not read.
        """
        thread = await self._conversations.read(location, about=())
        length, log = len(range(len(thread.log))[:end]), at_hand(thread.log, end)
        spoke = (
            e.kind == "user"
            for e in log
            if isinstance(e, ev.UserMessage) and e.thread_id == thread.id
        )
        if len(log) < length and not any(spoke):
            await thread.aload()
            log = thread.events[:end]
        return length - len(log), log

    @_filtered
    async def file(self, conversation: Conversation, digest: str, name: str) -> tuple[File, bytes]:
        """One of a conversation's files, with its bytes. `name` tells equal ones apart."""
        location = await self._reader.locate(conversation, as_decider=True)
        inbox = await self._conversations.unread(location)
        for file in [*(await self._conversations.read(location)).files, *files_in(inbox)]:
            if file.digest == digest and name in ("", file.name):
                return File(file.name, file.size, digest), await asyncio.to_thread(file.read)
        raise Refusal(404, "not_found", "This conversation has no such file.")

    @_filtered
    async def watch(self, conversation: Conversation, position: int | None = None) -> Feed:
        """Follow a conversation's events from `position`, or from now, until it stops running."""
        location = await self._reader.locate(conversation, as_decider=True)
        event_filter = self._reader.filter_for(location)

        async def earlier() -> Log:
            return (await self._lately(location, position))[1]

        if (start := position) is None:
            first, past = await self._lately(location, None)
            await event_filter.recall(past)
            start = first + len(past)
        following = self._conversations.runner.watch(location.thread_id, location.user, start)
        return Feed(following, event_filter, self._viewer, earlier if position else None)

    @_filtered
    async def prompt(self, conversation: Conversation, position: int) -> model.Request:
        location = await self._reader.locate(conversation, as_decider=True)
        if not self.inspects:
            raise Refusal(403, "forbidden", "You may not see what the model was sent.")
        thread, deps_for = await self._conversations.read(location), self._conversations.runner.deps
        deps = await call_hook(deps_for, thread.user) if deps_for else None
        agent = await self._conversations.runner.tenants.agent_for(thread.user)
        return await agent.aprompt(thread, position, deps=deps)

    @_filtered
    async def send(
        self,
        conversation: Conversation,
        message: Parts | None = None,
        decisions: Mapping[str, Decision] | None = None,
        *,
        key: str | None = None,
        tools: Sequence[Tool] = (),
        must_call: bool = False,
        context: str = "",
        history: Sequence[Json] = (),
        source: HistorySource | None = None,
        branch: tuple[Conversation, int | None] | None = None,
        questions: Sequence[str] | None = None,
        must_exist: bool = False,
        timezone: str | None = None,
    ) -> Feed:
        """Submit a message or decisions, and return the run's feed once they are saved.

        With neither, the thread is carried on. A message for one that is running steers it.

        Args:
            key: A message sent again with the same one starts no second turn.
            tools: The client's own. One that is named like a tool of the agent is left out.
            must_call: Whether the model is told to call one of them.
            context: What the client says of its surroundings.
            history: Messages in OpenAI's form, with which a new conversation starts.
            source: Another of the caller's conversations, which that history came from.
            branch: Another of the caller's conversations, and the position of a message in it or
                `None` for its end. A new conversation starts as a copy of what came before that.
            questions: The id of the question that the message is meant to answer, or none at all.
                With `None`, it answers whichever waits.
            timezone: The sender's. One that this machine does not know is ignored.
        """
        if message is not None:
            _check_message(message)
        tools = await client_input.usable_tools(self._conversations.agent, tools)
        notes: list[ev.Noted] = []
        if self.signed_in:  # nothing that the client wrote may reach the system prompt
            strip = functools.partial(client_input.strip_tools, tools)
            tools, prose = await in_new_thread(strip) if tools else ([], "")
            history = client_input.clean_history(history, {tool.name for tool in tools})
            for text in filter(None, (client_input.quote_context(context), prose)):
                with suppress(Refusal):  # it would come again, and be refused, with every message
                    passed = await self._guards.text(text, Thread(user=self.user))
                    notes.append(ev.Noted(passed, thread_id=""))
            context = ""
        instructions = (
            f"{context}\n\n{client_input.call_required(tools) if must_call else ''}".strip()
        )
        request_id = key or new_id()
        prepared: list[tuple[Location, Log]] = []

        async def prepare() -> tuple[Submission, Log]:
            only_decides = bool(decisions) and message is None
            opened, self._new = self._new, None
            if opened and opened[0] is conversation and not must_exist:
                location = opened[1]
            else:
                location = await self._reader.locate(
                    conversation, as_decider=only_decides, new=not must_exist
                )
            start = None
            if location.info:
                thread = await self._conversations.read(location, [request_id, *(decisions or ())])
                if message is not None and questions is not None:
                    deciding.check_question(thread, questions, request_id)
                log = thread.log
                prepared.append((location, log))
                guarded = await self._guards.decisions(decisions or {}, thread)
                signed = await deciding.check_decisions(
                    self._viewer, location.info, thread, guarded
                )
                if self._viewer.rules.has_deciders:
                    await deciding.check_copies(self._conversations, thread, signed)
            elif branch:
                start = branch_of(await self._own_thread(branch[0]), branch[1], location.thread_id)
                log, signed = start.events, {}
                prepared.append((location, log))
            else:
                start = client_input.import_history(history, location.thread_id, location.user)
                if decisions or (message is None and start is None):
                    raise not_found(location.name)
                if start:
                    original = await self._own_thread(source.conversation) if source else None
                    start = await self._guards.history(start)
                    start = await inheriting(self._conversations.agent, start, source, original)
                log, signed = start.events if start else [], {}
                prepared.append((location, log))
            submission = Submission(
                location.thread_id,
                location.user,
                message and [*client_input.untold(self._conversations.agent, notes, log), *message],
                signed,
                request_id,
            )
            if self.user not in (None, location.user):  # only the owner's client may add tools
                return submission, log
            full = replace(
                submission,
                tools=tools,
                instructions=instructions,
                history=start,
                timezone=_known_zone(timezone),
            )
            return full, log

        try:
            following = await self._conversations.runner.send(prepare)
        except UsageError as error:
            if not prepared:
                raise
            location, log = prepared[-1]
            raise await deciding.explain(error, location, self._viewer, log) from None
        location, log = prepared[-1]
        if location.info is None:
            location = replace(location, info=await self._threads.ainfo(location.thread_id))
        event_filter = self._reader.filter_for(location)
        await event_filter.recall(at_hand(log, following.position))
        return Feed(following, event_filter, self._viewer, request_id=request_id)

    async def _own_thread(self, conversation: Conversation) -> Thread:
        return await self._conversations.read(await self._reader.locate(conversation))

    @_filtered
    async def ticket(self, attempt: RequestAttempt) -> Ticket:
        """The ticket that all the attempts at one of this caller's requests share."""
        tickets = self._conversations.tickets
        return await self._threads.store.call(lambda: tickets.take(attempt, self.user))

    @_filtered
    async def settle(self, ticket: Ticket, wanted: Conversation) -> Conversation:
        """The conversation for a request: `wanted`, unless another attempt has chosen first."""
        tickets = self._conversations.tickets
        name = await self._threads.store.call(lambda: tickets.settle(ticket, self.user, wanted.id))
        return wanted if name == wanted.id else await self.open(name)

    @_filtered
    async def unclear(self, ticket: Ticket) -> Refusal:
        """The refusal of an attempt that may be an answered request's, and may be a new one's."""
        tickets = self._conversations.tickets
        await self._threads.store.call(lambda: tickets.note_refusal(ticket, self.user))
        problem = "An equal request has been answered, and this may be a repeat of it. "
        return Refusal(409, "unclear_retry", problem + "To run it once more, send it again.")

    @_filtered
    async def ends_with(self, conversation: Conversation, position: int, time: float) -> bool:
        """Whether the event of that position and time is its last. Only that one is read."""
        location = await self._reader.locate(conversation)
        if await self._conversations.unread(location):
            return False
        return [e.time for e in await self._threads.aevents(location.thread_id, position)] == [time]

    @_filtered
    async def send_as_staff(
        self, conversation: Conversation, text: str, post: Post, key: str | None = None
    ) -> Feed:
        """Reply in a conversation that a person has, or hand it back with a note."""
        if post.kind == "staff_reply" or text.strip():
            _check_message([text])
        location = await self._reader.locate(conversation, as_decider=True)
        post, request_id = replace(post, by=self.user) if self.signed_in else post, key or new_id()
        event_filter = self._reader.filter_for(location)
        log: list[ev.StoredEvent] = []

        async def prepare() -> tuple[Submission, Log]:
            thread = await self._conversations.read(location)
            if not (thread.human or thread.has(request_id)):
                raise Refusal(409, "not_with_person", "The agent has this conversation now.")
            log[:] = thread.events
            if not await self._reader.is_staff(location, log):
                raise Refusal(403, "forbidden", "You may not answer this conversation as staff.")
            return Submission(thread.id, thread.user, [text, post], {}, request_id), log

        try:
            following = await self._conversations.runner.send(prepare)
        except UsageError:
            await prepare()  # says so, if someone else has just handed it back
            raise
        await event_filter.recall(log[: following.position])
        return Feed(following, event_filter, self._viewer)

    @_filtered
    async def as_recorded(self, history: Sequence[Json]) -> Log:
        """A history's events, with the user's messages as a conversation would have kept them."""
        thread = client_input.import_history(history, "history", self.user)
        return (await self._guards.history(thread, replies=False)).events if thread else []

    @_filtered
    async def as_input(self, text: str) -> str:
        """An assistant's message in a history, as a conversation would have kept it."""
        try:
            return await self._guards.text(text, Thread(user=self.user))
        except Refusal as refusal:
            return str(refusal)

    @asynccontextmanager
    async def exclusively(self, conversation: Conversation) -> AsyncIterator[None]:
        """Let one request at a time, on any server, into the block for this conversation."""
        async with AsyncExitStack() as stack:
            try:
                lock = self._conversations.locked(self.user, conversation.id)
                await stack.enter_async_context(lock)
            except Exception as error:
                raise self._viewer.refusal(error) from None
            yield

    @_filtered
    async def side_task(self, messages: Sequence[Json]) -> tuple[str, Usage]:
        """Answer a client's request for a title or tags, with no tools, memory or journal."""
        own = self._conversations.agent
        agent = own.replace(
            tools=[Meter(own.budget, own.threads.store.journal)],  # it is paid for all the same
            budget=None,
            memory=None,
            journal=None,
            ask_user=False,
            output=str,
            protocol="native",
            # Keep the instructions for customers, who could word anything as a request for a title.
            instructions=own.instructions if self.signed_in else "",
        )
        said = client_input.clean_history(messages, ()) if self.signed_in else messages
        if (thread := client_input.import_history(said, new_id(), self.user)) is None:
            raise bad_request("The request has no message from the user.")
        deps_for = self._conversations.runner.deps if self.signed_in else None
        deps = await call_hook(deps_for, self.user) if deps_for else None
        result = await agent.arun(thread=await self._guards.history(thread), deps=deps)
        return result.answer, result.usage

    @_filtered
    async def cancel(self, conversation: Conversation) -> bool:
        location = await self._reader.locate(conversation)
        return await self._conversations.runner.acancel(location.thread_id)

    @_filtered
    async def fork(
        self, conversation: Conversation, step: int | None = None, key: str | None = None
    ) -> Conversation:
        """Copy a conversation. With a `key`, the copy is the one that `open(None, key)` gives."""
        source = await self._reader.locate(conversation)
        target = await self._conversations.locate(source.user, None, key)
        if target.info is None:
            thread = await self._conversations.read(source)
            try:
                fork = thread.fork(step, id=target.thread_id, stopped=True)
            except UsageError as error:
                raise bad_request(str(error)) from None
            await deciding.check_fork(self._viewer, thread, fork)
            await self._threads.aadd(fork)
        return await self._reader.summary(
            await self._conversations.locate(source.user, target.name)
        )

    @_filtered
    async def rename(self, conversation: Conversation, title: str) -> Conversation:
        if not title.strip():
            raise Refusal(400, "blank", "The title is empty.")
        await self._threads.arename((await self._reader.locate(conversation)).thread_id, title)
        return await self._reader.summary(await self._reader.locate(conversation))

    @_filtered
    async def delete(self, conversation: Conversation) -> bool:
        location = await self._reader.locate(conversation)
        if await self._reader.is_on_record(
            location, await self._threads.aevents(location.thread_id)
        ):
            problem = "This conversation is kept, as it holds a call that waits or was decided."
            raise Refusal(403, "on_record", problem)
        return await self._threads.adelete(location.thread_id)

    @_filtered
    async def waiting(self, limit: int, offset: int, *, others: bool) -> tuple[list[Card], int]:
        """A page of the calls that wait for this caller, the oldest first, and how many do.

        Args:
            others: Leave out the caller's own conversations.
        """
        return await self._reader.list_waiting(limit, offset, others)

    @_filtered
    async def handoffs(self) -> list[tuple[Conversation, ev.Transferred]]:
        """The conversations that this caller may answer as staff: the unanswered, oldest first."""
        return await self._reader.list_handoffs()

    @property
    def has_memory(self) -> bool:
        return bool(self._facts().memories)

    def _facts(self) -> UserFacts:
        return UserFacts(self._conversations.runner.tenants, self.user)

    @_filtered
    async def facts(self) -> list[Entry]:
        return await self._facts().all()

    @_filtered
    async def edit_fact(self, fact_id: str, text: str) -> Entry:
        passed = await self._guards.text(text, Thread(user=self.user))
        return await self._facts().edit(fact_id, passed)

    @_filtered
    async def forget_fact(self, fact_id: str) -> bool:
        return await self._facts().forget(fact_id)

    @_filtered
    async def decided(
        self, limit: int, before: float | None, *, others: bool
    ) -> tuple[list[Card], float | None]:
        """List decided calls in conversations that last changed before `before`.

        A page holds whole conversations. The second value is the next page's `before`.
        """
        return await self._reader.list_decided(limit, before, others)


def _is_users(event: ev.StoredEvent) -> bool:
    """Whether it is a message that a request brought, and not a timer's or a sub-agent's task."""
    return isinstance(event, ev.UserMessage) and event.kind == "user" and bool(event.request_id)


def _known_zone(zone: str | None) -> str | None:
    with suppress(UsageError):
        check_zone(zone)
        return zone
    return None


def _check_message(message: Parts) -> None:
    """The engine checks these too, but a customer is shown none of its errors' words."""
    text = "\n".join(part for part in message if isinstance(part, str))
    if not (text.strip() or any(isinstance(part, Image | File) for part in message)):
        raise Refusal(400, "blank", "The message is empty.")
    if len(text) > MAX_CHARACTERS:
        raise bad_request(f"A message may have {MAX_CHARACTERS:,} characters, not {len(text):,}.")
    if len(files := [part for part in message if isinstance(part, File)]) > MAX_FILES:
        raise bad_request(f"A message may have {MAX_FILES} files, not {len(files)}.")
    try:
        for file in (file for file in files if file.is_picture):
            picture_of(file)
    except UsageError as error:
        raise bad_request(str(error)) from None
