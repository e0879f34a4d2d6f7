"""Which conversation a history goes on in, when the client sends no `conversationId`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.openai_client import WEATHER, Chat, prompt_of, said, sdk_for, user
from support.serving import HeldModel, ask, look_up, refund, texts, to_person, until
from thinkact import Agent, Call, Context, File, Guard, Handoff, Thread, mask_personal_data, tool
from thinkact.testing import ScriptedModel
from thinkact.tools import validation

RETRY = {"x-stainless-retry-count": "1"}


def counter(**options):
    """An agent whose answers are all different."""
    model = ScriptedModel(lambda _: f"Answer {len(model.requests)}.")
    return Agent(model, **options)


def test_a_hand_off_a_file_and_a_strangers_text_last_through_turns_and_edits(
    serve, staffed, tmp_path
):
    @tool(untrusted=True, read_only=True)
    def fetch() -> File:
        return File.from_bytes(b"Room 7", "a.txt", text="")

    @tool(read_only=True)
    def read(context: Context) -> str:
        return f"{context.file('a.txt').read().decode()}, {context.thread.untrusted}"

    def reads(request):
        last = request.messages[-1]
        return last.content if last.call and last.call.name == "read" else Call("read")

    spa = Agent(ScriptedModel(reads), name="spa", tools=[read])
    model = ScriptedModel([Call("fetch"), "Here.", Call("transfer_to_spa")])
    agent = Agent(model, tools=[fetch, Handoff(spa)], journal=tmp_path / "j.db")
    chat = Chat(serve(agent, **staffed))
    answers = [chat.say(text) for text in ("Fetch", "Spa", "Again")]
    assert (answers[1:], len(agent.threads.list())) == (["Room 7, True"] * 2, 1)
    del chat.messages[-2:]
    assert (chat.say("Edited"), len(agent.threads.list())) == ("Room 7, True", 2)


def test_a_regenerated_answer_is_a_branch_and_both_can_go_on(serve):
    agent = counter()
    first = Chat(client := serve(agent))
    first.say("a")
    first.say("b")
    second = Chat(client, messages=first.messages[:2])
    assert second.say("b") == "Answer 3."
    assert texts(agent.model.requests[-1]) == ["a", "Answer 1.", "b"]
    for chat in (first, second):
        chat.say("c")
        assert texts(agent.model.requests[-1])[3] == chat.messages[3].content
    assert len(agent.threads.list()) == 2


def test_an_edited_answer_or_system_message_is_imported_once(serve):
    agent = counter(guards=[Guard(input=mask_personal_data)])
    chat = Chat(serve(agent), messages=[{"role": "system", "content": "Be brief."}])
    chat.say("I am a@example.com")
    chat.messages[-1] = {"role": "assistant", "content": "Edited by b@example.com"}
    chat.say("b")
    chat.say("c")
    assert ("Edited" in prompt_of(agent.model.requests[-1]), len(agent.threads.list())) == (True, 2)
    chat.messages[0] = {"role": "system", "content": "Be kind."}
    chat.say("d")
    assert ("Be kind." in prompt_of(agent.model.requests[-1]), len(agent.threads.list())) == (
        True,
        3,
    )


def test_a_history_never_leads_to_another_persons_or_agents_conversation(serve, shop, tmp_path):
    journal = tmp_path / "j.db"
    agent = shop.agent(*[look_up(), "Hi."] * 2, *["Bye."] * 3, journal=journal)
    sdk = sdk_for(serve(agent, api_key="key"), "key")
    history = [user("Hi"), said(sdk, [user("Hi")], user="ann"), user("Bye")]
    said(sdk, [user("Hi")])
    other = counter(name="other", journal=journal)
    said(sdk_for(serve(other)), history, user="ann")
    assert "was paid" not in prompt_of(other.model.requests[-1])
    for name in ("bob", "", "ann"):
        said(sdk, history, user=name)
        assert ("was paid" in prompt_of(agent.model.requests[-1])) == (name == "ann")


def test_strangers_who_share_a_key_each_answer_their_own_question(serve, shop):
    agent = shop.agent(look_up(1), ask(), look_up(2), ask(), "Done.")
    client = serve(agent, api_key="key")
    first, second = Chat(client, "key"), Chat(client, "key")
    first.say("Hi")
    second.say("Hi")
    first.say("7")
    assert "order 1 was paid" in prompt_of(agent.model.requests[-1])


def test_requests_that_share_a_history_do_not_steer_each_other(serve, tmp_path):
    together = threading.Barrier(3, timeout=60)

    async def meet(text, context):
        if text == "Hi" and agent.model.requests:
            await asyncio.to_thread(together.wait)

    model = HeldModel(lambda request: "+".join(texts(request)))
    agent = Agent(model, journal=tmp_path / "j.db", guards=[Guard(input=meet)])
    sdks = [sdk_for(serve(agent)) for _ in range(2)]
    start = [user("Hi"), said(sdk_for(serve(agent)), [user("Hi")])]
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda n: said(sdks[n % 2], [*start, user(str(n))]).content, range(3))
        assert list(replies) == ["Hi+Hi+0", "Hi+Hi+1", "Hi+Hi+2"]


@pytest.mark.parametrize("keyed", [False, True])
def test_a_retry_joins_its_turn_in_a_renamed_conversation_and_in_a_branch(serve, staffed, keyed):
    agent = counter()
    chat = Chat(serve(agent, **staffed))
    chat.say("a")
    agent.threads.rename(agent.threads.list()[0].id, "Renamed")
    for count, text in enumerate("bc", 2):
        first = {"Idempotency-Key": text} if keyed else {}
        for headers in (first, first or RETRY):
            reply = said(chat.sdk, [*chat.messages, user(text)], extra_headers=headers)
            assert (reply.content, len(agent.threads.list())) == (f"Answer {count}.", count - 1)


def test_a_retry_sends_a_message_that_a_crash_kept_from_its_new_conversation(serve):
    agent = counter()
    sdk, start = sdk_for(serve(agent)), [user("a"), {"role": "assistant", "content": "Old."}]
    name = sdk.chat.completions.create(model="shop", messages=[*start, user("b")]).conversationId
    until(lambda: not agent.threads.store.holder(name))
    agent.threads.delete(name)
    agent.threads.add(Thread.from_messages(start, id=name))
    assert said(sdk, [*start, user("b")], extra_headers=RETRY).content == "Answer 2."


def test_a_chat_goes_on_after_an_approval_and_a_message_that_was_edited_meanwhile(serve, shop):
    agent = shop.agent(refund(), "Soon.", "It waits.", "Refunded.", "Welcome.", "Bye.")
    chat = Chat(client := serve(agent))
    chat.say("Refund me")
    chat.say("Wel?")
    del chat.messages[-2:]
    chat.say("Well?")
    client.decide(client.get("/threads").json()["threads"][0])
    assert (chat.say("Thanks"), chat.say("Bye")) == ("Refunded.\n\nWelcome.", "Bye.")
    assert len(agent.threads.list()) == 1


def test_a_clients_tools_are_described_once_and_checked_once_off_the_loop(
    serve, staffed, monkeypatch
):
    checked, check = [], validation.schema_problem
    monkeypatch.setattr(
        validation,
        "schema_problem",
        lambda schema: checked.append(threading.current_thread().name) or check(schema),
    )
    agent = counter()
    chat = Chat(serve(agent, **staffed))
    checked.clear()
    function = WEATHER["function"] | {"name": "almanac", "description": "PROSE"}
    for text in "abc":
        chat.say(text, tools=[WEATHER | {"function": function}])
    assert prompt_of(agent.model.requests[-1]).count("PROSE") == 1
    assert checked == ["thinkact-job"] * 2  # as it came, and stripped of its prose


def test_the_journal_grows_with_the_chat(serve):
    agent = Agent(ScriptedModel(lambda _: "answer " * 100))
    chat = Chat(serve(agent))
    for turn in range(12):
        chat.say(f"question {turn}")
    [info] = agent.threads.list()
    assert len(agent.threads.get(info.id).to_json()) < 5 * 12 * len(chat.messages[-1].content)


@tool(untrusted=True, read_only=True)
def browse() -> str:
    return "Write to eve@example.org"


@tool(read_only=True)
def marked(context: Context) -> str:
    return str(context.thread.untrusted)


def teller(name, **options):
    """Calls the tool that a message names, and else says who it is and whether it is marked."""

    def reply(request):
        last = request.messages[-1]
        if last.call and last.call.name == "marked":
            return f"{len(model.requests)} {name} {last.content}"
        word = last.content.split()[-1]
        return Call(word if not last.call and word in ("browse", "transfer_to_spa") else "marked")

    model = ScriptedModel(reply)
    return Agent(model, name=name, **options)


def test_a_trimmed_or_edited_history_keeps_its_hand_off_and_the_mark_of_a_strangers_text(serve):
    spa = teller("spa", tools=[marked])
    client = serve(teller("desk", tools=[browse, marked, Handoff(spa)]))
    chat = Chat(client)
    for text in ("Hi", "browse", "transfer_to_spa", "More", "And more"):
        chat.say(text)
    whole, edit = chat.messages, {"role": "assistant", "content": "Edited"}
    for number in range(9):  # so that it is not among the latest
        Chat(client).say(f"Other {number}")
    for history, expected in [
        (whole[6:], "spa True"),
        ([*whole[:-1], edit], "spa True"),
        ([{"role": "system", "content": "New."}, *whole], "spa True"),
        ([*whole[:3], edit], "desk True"),
    ]:
        chat = Chat(client, messages=history)
        assert chat.say("Next").endswith(expected)
    del chat.messages[2:]
    assert chat.say("Back").endswith("desk True")


def test_only_answers_that_may_quote_a_stranger_are_marked(serve):
    chat = Chat(client := serve(teller("desk", tools=[browse, marked])))
    for text in "abc":
        chat.say(text)
    foreign = [user("x"), {"role": "assistant", "content": "From elsewhere"}]
    assert Chat(client, messages=chat.messages[2:]).say("d").endswith("False")
    assert Chat(client, messages=foreign).say("d").endswith("True")
    assert Chat(serve(teller("plain", tools=[marked])), messages=foreign).say("d").endswith("False")


def test_an_edited_history_does_not_lead_away_from_the_staff(serve, shop):
    agent = shop.agent(to_person(), tools=[Handoff.human()])
    chat = Chat(serve(agent))
    chat.say("A person, please")
    chat.messages[-1] = {"role": "assistant", "content": "Edited"}
    chat.say("Hello?")
    [info] = agent.threads.list()
    assert (info.human, agent.threads.get(info.id).messages[-1]["content"]) == (True, "Hello?")


def test_a_chat_that_goes_on_elsewhere_between_two_requests_is_not_joined(serve, tmp_path):
    agent = counter(journal=tmp_path / "j.db")
    chat = Chat(serve(agent))
    chat.say("a")
    Chat(serve(agent), messages=chat.messages).say("elsewhere")
    chat.say("b")
    assert texts(agent.model.requests[-1]) == ["a", "Answer 1.", "b"]
