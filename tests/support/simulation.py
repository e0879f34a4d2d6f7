"""Seeded runs that are killed at every append, and what must hold all the same.

Run `python -m support.simulation 10000` from tests/ for that many schedules.
"""

import asyncio
import itertools
import random
import sys
from collections import Counter, defaultdict

from support.agents import assert_valid_history
from thinkact import Agent, Approve, Call, Context, Deny, Limits, Provide, ThinkactError, Tool, tool
from thinkact.journal import InMemoryJournal
from thinkact.testing import ScriptedModel

UNKNOWN = "may or may not"
KINDS = ["pay", "pay", "refund", "put", "migrate", "outside", "ask_user", "helper"]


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
    return plans


class World:
    """What outlives a process: the journal, the effects, and what people have decided."""

    def __init__(self, seed, deaths):
        self.rng = random.Random(seed)
        self.plans = make_plans(self.rng)
        self.deaths = deaths
        self.moments = 0
        self.task = None
        self.dead = False
        self.effects, self.approvals, self.keys = Counter(), defaultdict(set), defaultdict(set)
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
        self.moment()
        self._append(*arguments)
        self.moment()

    def reply(self, request):
        """Follows its plan, and stubbornly repeats any call whose outcome is unknown."""
        assert_valid_history(request.messages)
        outcomes = {label_of(m.call): m.content for m in request.messages if m.call}
        for step in self.plans[request.messages[0].content]:
            due = [(k, label) for k, label in step if UNKNOWN in outcomes.get(label, UNKNOWN)]
            if due:
                names = {"ask_user": "question", "helper": "task"}
                return [Call(kind, {names.get(kind, "label"): label}) for kind, label in due]
        return "done"

    def agent(self):
        schema = {"properties": {"label": {"type": "string"}}}
        tools = [*TOOLS, Tool("outside", "", schema)]
        agent = None
        for _ in range(3):
            agent = Agent(
                ScriptedModel(self.reply),
                tools=[*tools, *filter(None, [agent])],
                name="helper",
                journal=self.journal,
                limits=Limits(steps=None),
            )
        return agent

    def decide(self, pending):
        """Some of what waits, and now and then a message as well."""
        decisions = {}
        for item in self.rng.sample(pending, self.rng.randint(1, len(pending))):
            if self.rng.random() < 0.25:
                decisions[item.id] = Deny("No.")
            elif item.kind == "approval":
                decisions[item.id] = Approve()
                self.approvals[label_of(item.call)].add(item.id)
            else:
                decisions[item.id] = Provide("given")
        aside = {"message": "By the way", "request_id": pending[0].id}
        return {"decisions": decisions, **(aside if self.rng.random() < 0.3 else {})}

    async def live(self):
        self.front = agent = self.agent()
        order = {"message": "top", "request_id": "first"}
        for _ in range(300):
            self.dead = False
            self.task = asyncio.create_task(agent.arun(thread="t", deps=self, **order))
            await asyncio.wait([self.task])
            if self.dead:  # the client sends its request again
                assert self.task.cancelled() or isinstance(self.task.exception(), ThinkactError)
            elif (result := self.task.result()).status == "waiting":
                order = self.decide(result.pending)
            else:
                return result
        raise AssertionError("the run never finished")

    def check(self, result):
        assert (result.status, result.answer) == ("answered", "done")
        events = self.front.threads.get("t").events
        asked = [call for event in events if event.type == "reply" for call in event.calls]
        finished = [event for event in events if event.type == "call_finished"]
        assert sorted(c.id for c in asked) == sorted(e.call.id for e in finished), "one result each"
        for event in finished:
            if event.outcome == "ok" and event.output.startswith("did"):
                assert self.effects[label_of(event.call)], "a result with no effect"
        kinds = {label: kind for plan in self.plans.values() for s in plan for kind, label in s}
        for label, count in self.effects.items():
            assert len(self.keys[label]) == 1, "the key changed between attempts"
            allowed = len(self.approvals[label]) + (kinds[label] != "refund")
            assert kinds[label] == "put" or count <= allowed, "an effect repeated without approval"


def label_of(call):
    return next(iter(call.arguments.values()))


async def act(label: str, context: Context[World]) -> str:
    world = context.deps
    for _ in range(world.rng.randint(0, 3)):
        await asyncio.sleep(0)
    world.moment()
    world.effects[label] += 1
    world.keys[label].add(context.key)
    world.moment()
    return f"did {label}"


TOOLS = [
    tool(name="pay")(act),
    tool(name="refund", approval=True)(act),
    tool(name="put", idempotent=True)(act),
    tool(name="migrate", exclusive=True)(act),
]


async def simulate(schedules):
    """For each seed, a death at every moment in turn; half are followed by up to two more."""
    done, deaths = 0, 0
    for seed in itertools.count():
        unharmed = World(seed, set())
        unharmed.check(await unharmed.live())
        for first in range(unharmed.moments):
            rng = random.Random(f"{seed} {first}")
            later = {first + rng.randint(1, 12) for _ in range(rng.choice([0, 0, 1, 2]))}
            world = World(seed, {first, *later})
            try:
                world.check(await world.live())
            except AssertionError as error:
                error.add_note(f"seed {seed}, deaths at {sorted(world.deaths)}")
                raise
            done, deaths = done + 1, deaths + sum(at < world.moments for at in world.deaths)
            if done == schedules:
                return seed + 1, deaths
    return None


if __name__ == "__main__":
    plans, deaths = asyncio.run(simulate(int(sys.argv[1])))
    print(f"{sys.argv[1]} schedules of {plans} plans held, through {deaths} deaths")
