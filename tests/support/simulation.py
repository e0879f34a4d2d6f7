"""Seeded runs that are killed at every append, and what must hold all the same.

Run `python -m support.simulation 10000` from tests/ for that many schedules.
"""

import asyncio
import functools
import itertools
import logging
import random
import sys
from collections import Counter, defaultdict
from unittest import mock

from support.agents import assert_valid_history, said
from thinkact import (
    Agent,
    AlreadyDecided,
    Approve,
    Call,
    Context,
    Deny,
    Handoff,
    Limits,
    Provide,
    ThinkactError,
    Tool,
    tool,
)
from thinkact.core.thread import load_thread
from thinkact.engine.inbox import Inboxes
from thinkact.events import Answered, Compacted, UserMessage
from thinkact.journal import InMemoryJournal, snapshots
from thinkact.testing import ScriptedModel

UNKNOWN = "may or may not"
FAILURES = (UNKNOWN, "ConnectionRefusedError", "The bank failed", "a new message", "has been moved")
WAITS = "you will be given its result"
KINDS = ["pay", "pay", "refund", "put", "migrate", "outside", "ask_user", "helper"]
PARAMETERS = {"ask_user": "question", "helper": "task"}
CHANCES = {"timeout": 0.1, "refusal": 0.05, "rewording": 0.5, "contradiction": 0.3, "deploy": 0.15}
CHANCES |= {"steering": 0.08}


def make_plans(rng):
    """For the top agent and each sub-agent's task: its steps, each a list of labelled calls."""
    plans, labels = {}, (f"L{n}" for n in itertools.count())

    def plan(name, depth):
        plans[name] = []
        for _ in range(rng.randint(1, 3 - depth)):
            kinds = rng.choices(KINDS[: -1 if depth == 2 else None], k=rng.randint(1, 3))
            step = [
                (kind, next(labels)) for kind in (["ask_user"] if "ask_user" in kinds else kinds)
            ]
            plans[name].append(step)
            for kind, label in step:
                if kind == "helper":
                    plan(label, depth + 1)

    plan("top", 0)
    for step in rng.choices(plans["top"], k=rng.choice([0, 0, 1, 2])):
        if "transfer" not in dict(step) and "ask_user" not in dict(step):
            step.insert(rng.randint(0, len(step)), ("transfer", next(labels)))
    return plans


def old_turns():
    """A summarised past, so that runs save a snapshot and then begin from it."""
    events = []
    for n in range(4):
        events.append(UserMessage("top", request_id=f"old {n}", thread_id="t"))
        events.append(Answered(f"answer {n}", thread_id="t"))
    return load_thread("t", None, [*events, Compacted("So far", 8, thread_id="t")])


class World:
    """What outlives a process: the journal, the effects, and what people have decided."""

    def __init__(self, seed, deaths):
        self.rng = random.Random(seed)
        self.plans = make_plans(self.rng)
        self.deaths = deaths
        self.is_long = seed % 2
        self.moments = 0
        self.task = None
        self.dead = False
        self.effects, self.approvals, self.keys = Counter(), defaultdict(set), defaultdict(set)
        self.release = 0
        self.shown = defaultdict(set)
        self.honoured, self.wrong = set(), []
        self.seen = Counter()
        self.sent, self.read = [], []
        self.elsewhere = False
        self.journal = InMemoryJournal()
        self._append, self.journal.append = self.journal.append, self.append

    def moment(self):
        """A point at which the process may be killed. Nothing happens in it afterwards."""
        if not self.dead:
            self.dead = self.moments in self.deaths
            self.moments += 1
        if self.dead:
            self.task.cancel()
            raise OSError("killed")

    def append(self, *arguments):
        if self.elsewhere:
            return self._append(*arguments)
        self.moment()
        self._append(*arguments)
        return self.moment()

    def interject(self):
        """Now and then another process, which does not die, takes a message for the thread."""
        if not self.dead and len(self.sent) < 6 and self.happens("steering"):
            self.sent.append(text := f"aside {len(self.sent)}")
            self.elsewhere, thread = True, self.front.threads.get("t")
            Inboxes(self.journal).put(thread, UserMessage(text, request_id=text, thread_id="t"))
            self.elsewhere = False

    def reply(self, request):
        """Follows its plan, and stubbornly repeats a doubtful call, often in other words."""
        assert_valid_history(request.messages)
        task = said(request)[0].content
        results = [m for m in request.messages if m.call]
        moves = sum("is now with" in m.content for m in results)
        outcomes = {label_of(m.call): m.content for m in results if m.call.arguments}
        if task == "top":
            self.read = [m.content for m in request.messages if m.content.startswith("aside")]
            assert ("You are second" in request.system) == (moves % 2 == 1), "the wrong agent spoke"
        self.interject()
        names = {spec.name.partition("_v")[0]: spec.name for spec in request.tools}
        for step in self.plans[task]:
            calls = []
            for kind, label in step:
                if kind == "transfer":
                    if (moves := moves - 1) < 0:
                        calls += [Call(name) for name in names if name.startswith("transfer")]
                    continue
                outcome = outcomes.get(label, UNKNOWN)
                if kind in names and any(words in outcome for words in FAILURES):
                    arguments = {PARAMETERS.get(kind, "label"): label}
                    if label in outcomes and kind not in PARAMETERS and self.happens("rewording"):
                        arguments["memo"] = f"try {len(request.messages)}"
                    calls.append(Call(names[kind], arguments))
            if calls:
                return calls
            if any(WAITS in outcomes.get(label, "") for _, label in step):
                return "it still waits"
        return "done"

    def happens(self, what):
        if happened := self.rng.random() < CHANCES[what]:
            self.seen[what] += 1
        return happened

    def agent(self):
        agent = None
        for _ in range(3):
            agent = Agent(
                ScriptedModel(self.reply),
                tools=[*tools_of(self.release), *filter(None, [agent])],
                name="helper",
                journal=self.journal,
                limits=Limits(steps=None),
            )
        tools = [*agent.tools, Handoff("front")]
        second = agent.replace(name="second", instructions="You are second.", tools=tools)
        return agent.replace(name="front", tools=[*agent.tools, Handoff(second)])

    def decide(self, pending):
        """Some of what waits, and now and then a message as well."""
        decisions = {}
        for item in self.rng.sample(pending, self.rng.randint(1, len(pending))):
            if self.rng.random() < 0.25:
                decisions[item.id] = Deny("No.")
            elif item.kind == "approval":
                decisions[item.id] = Approve()
                for seen in (item.call, *item.earlier):
                    self.approvals[label_of(seen)].add(item.id)
                self.shown[label_of(item.call)].add(item.call.arguments.get("currency"))
            else:
                decisions[item.id] = Provide("given")
        aside = {"message": "By the way", "request_id": f"{self.rng.random()}"}
        return self.rng.choices(
            [{"decisions": decisions}, {"decisions": decisions, **aside}, aside], [6, 2, 2]
        )[0]

    async def contradict(self, agent, decisions):
        """A second person decides otherwise, and must change nothing."""
        pending_id, first = self.rng.choice(list(decisions.items()))
        others = [Deny("Never."), Provide("else"), Approve({"label": "L0", "memo": "edited"})]
        before = len(agent.threads.get("t").events)
        try:
            await agent.arun(thread="t", deps=self, decisions={pending_id: self.rng.choice(others)})
        except AlreadyDecided:
            assert len(agent.threads.get("t").events) == before
        else:
            raise AssertionError(f"a decision was taken after {first}")

    async def live(self):
        self.front = agent = self.agent()
        if self.is_long:
            self.elsewhere = True
            agent.threads.add(old_turns())  # too short for a snapshot, as yet
            self.elsewhere = False
        with mock.patch.object(snapshots, "MIN_EVENTS", 1):
            return await self.run_to_the_end(agent)

    async def run_to_the_end(self, agent):
        order = {"message": "top", "request_id": "first"}
        for _ in range(300):
            self.dead = False
            self.task = asyncio.create_task(agent.arun(thread="t", deps=self, **order))
            await asyncio.wait([self.task])
            if self.dead:  # the client sends its request again
                assert self.task.cancelled() or isinstance(self.task.exception(), ThinkactError)
            else:
                if order.get("decisions") and self.happens("contradiction"):
                    await self.contradict(agent, order["decisions"])
                result = self.task.result()
                self.seen["snapshot"] += not isinstance(result.thread.log, list)
                if result.thread.under_way or Inboxes(self.journal).all():
                    order = {}  # as a runner would, carry it on
                elif result.thread.pending:
                    order = self.decide(result.thread.pending)
                else:
                    return await agent.aresult(result.thread)
            if self.happens("deploy"):
                self.release += 1
                agent = self.agent()
        raise AssertionError("the run never finished")

    def check(self, result):
        assert (result.status, result.answer) == ("answered", "done")
        events = self.front.threads.get("t").events
        assert result.thread.events == events, "a run from a snapshot had another log"
        assert not self.is_long or result.thread.turn_of("old 0").end.answer == "answer 0"
        asked = [call for event in events if event.type == "reply" for call in event.calls]
        finished = [event for event in events if event.type == "call_finished"]
        assert sorted(c.id for c in asked) == sorted(e.call.id for e in finished), "one result each"
        for event in finished:
            if event.outcome == "ok" and event.output.startswith("did"):
                assert self.effects[label_of(event.call)], "a result with no effect"
        heard = [e for e in events if e.type == "message" and e.text.startswith("aside")]
        assert [event.text for event in heard] == self.sent, "a message was lost or doubled"
        assert self.read == [e.text for e in heard if not e.answers], "a message went unread"
        moves = sum(kind == "transfer" for step in self.plans["top"] for kind, _ in step)
        assert sum(event.type == "transferred" for event in events) == moves
        self.seen += Counter(handoff=moves, deferral=sum(e.type == "deferred" for e in events))
        kinds = {label: kind for plan in self.plans.values() for s in plan for kind, label in s}
        assert not self.wrong, "what ran is not what was approved"
        assert all(len(keys) == 1 for keys in self.keys.values()), "a retry had another key"
        every_key = [key for keys in self.keys.values() for key in keys]
        assert len(set(every_key)) == len(every_key), "different calls shared a key"
        for label, count in self.effects.items():
            if kinds[label] == "put":  # its service acts once for each key
                count = sum(words[0] == label for words in self.honoured)
            allowed = len(self.approvals[label]) + (kinds[label] != "refund")
            assert count <= allowed, "an effect repeated without approval"


def label_of(call):
    return next(iter(call.arguments.values()))


@functools.cache
def tools_of(release):
    """Each deploy changes a default, and every second one renames a tool."""

    def make(name, **options):
        @tool(name=name, **options)
        async def act(label: str, context: Context, memo: str = "", currency: str = f"C{release}"):
            world = context.deps
            for _ in range(world.rng.randint(0, 3)):
                await asyncio.sleep(0)
            world.moment()
            world.interject()
            world.keys[name, label, memo].add(context.key)
            if world.happens("refusal"):
                raise ConnectionRefusedError
            world.effects[label] += 1
            world.honoured.add((label, context.key))
            if context.approved and currency not in world.shown[label]:
                world.wrong.append(label)
            world.moment()
            if world.happens("timeout"):
                raise RuntimeError("The bank failed.") from TimeoutError()
            return f"did {label}"

        return act

    return [
        make(f"pay_v{release // 2}"),
        make("refund", approval=True),
        make("put", idempotent=True),
        make("migrate", exclusive=True),
        Tool("outside", "", {"properties": {"label": {"type": "string"}}}),
    ]


async def simulate(schedules, stride=1):
    """For each seed, a death at every `stride`th moment; half are followed by up to two more."""
    done, seen = 0, Counter()
    for seed in itertools.count():
        unharmed = World(seed, set())
        unharmed.check(await unharmed.live())
        for first in range(seed % stride, unharmed.moments, stride):
            rng = random.Random(f"{seed} {first}")
            later = {first + rng.randint(1, 12) for _ in range(rng.choice([0, 0, 1, 2]))}
            world = World(seed, {first, *later})
            try:
                world.check(await world.live())
            except AssertionError as error:
                error.add_note(f"seed {seed}, deaths at {sorted(world.deaths)}")
                raise
            seen += world.seen + Counter(death=sum(at < world.moments for at in world.deaths))
            if (done := done + 1) == schedules:
                return seed + 1, seen
    return None


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # of each snapshot that a death cuts short
    plans, seen = asyncio.run(simulate(int(sys.argv[1])))
    print(f"{sys.argv[1]} schedules of {plans} plans held, through {dict(seen)}")
