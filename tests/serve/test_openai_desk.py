"""Steering, guards, staff, files and budgets, for a client that sends its history each time."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest

from support.openai_client import WEATHER, Chat, prompt_of, result, said, sdk_for, user
from support.serving import Hold, ask, look_up, refund, texts, to_person, until, upload
from thinkact import (
    Agent,
    Budget,
    Call,
    File,
    Guard,
    Handoff,
    Price,
    Refuse,
    Toolset,
    mask_personal_data,
)
from thinkact.testing import ScriptedModel

PHONE = "138 0013 8000"


def no_rivals(text, context):
    if "Acme" in text:
        raise Refuse("Only ours.")


GUARDS = [Guard(input=mask_personal_data), Guard(input=no_rivals, result=no_rivals)]


def file(name, content):
    return {"type": "file", "file": {"filename": name, "file_data": upload(name, content)["data"]}}


def kept(agent):
    threads = [agent.threads.get(info.id).to_json() for info in agent.threads.list()]
    return f"{threads}{list(map(prompt_of, agent.model.requests))}"


@pytest.mark.parametrize(
    "options",
    [{}, {"extra_headers": {"Idempotency-Key": "k"}}, {"extra_body": {"conversationId": "c"}}],
)
def test_a_second_message_steers_the_run_of_the_first(serve, shop, staffed, options):
    agent = shop.agent(Call("deliver"), "Both done.", guards=GUARDS)
    client = serve(agent, **staffed).signed_in("ann")
    create, first = sdk_for(client, "ann").chat.completions.create, [user(f"Send to {PHONE}")]
    second = {"model": "shop", "messages": [*first, user("By air")], **options}
    with ThreadPoolExecutor(2) as pool:
        replies = [
            pool.submit(create, model="shop", messages=first, extra_body=options.get("extra_body"))
        ]
        until(lambda: shop.deliveries)
        replies.append(pool.submit(create, **second))
        until(lambda: client.thread(agent.threads.list()[0].id)["unread"])
        shop.gate.set()
    headers = options.get("extra_headers", {"x-stainless-retry-count": "1"})
    completions = [
        *(reply.result() for reply in replies),
        create(**second | {"extra_headers": headers}),
    ]
    assert [c.choices[0].message.content for c in completions] == ["Both done."] * 3
    assert [c.steered for c in completions] == [True, False, False]
    assert (len(agent.threads.list()), texts(agent.model.requests[-1])[-1]) == (1, "By air")


def test_text_that_is_replaced_or_overtaken_is_never_streamed(serve, shop):
    class Cites(Toolset):
        async def on_answer(self, answer, context):
            return answer.replace("one", "1")

    hold = Hold()
    replies = (["Final Answer: A draft", hold], ["Final Answer: Page ", "one."])
    agent = shop.agent(*replies, tools=[Cites()], protocol="react")
    client = serve(agent)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(Chat(client).say, "1", stream=True, extra_body={"conversationId": "c"})
        until(lambda: agent.model.requests)
        client.chat("2", wait=False)
        hold.set()
    assert reply.result() == "Page 1."


@pytest.mark.parametrize("signed_in", [False, True])
def test_what_a_guard_stopped_does_not_come_back_as_history(serve, shop, staffed, signed_in):
    agent = shop.agent(look_up(), ask(), "Paid.", "Bye.", "A title", guards=GUARDS)
    chat = Chat(serve(agent, **staffed if signed_in else {}))
    assert chat.say("Is Acme cheaper?") == "Only ours."
    assert chat.say([file("a.txt", b"Acme")]) == "Only ours."
    assert chat.say([file("me.txt", f"Ring {PHONE}".encode())]) == "Which order?"
    assert (chat.say("7"), shop.lookups) == ("Paid.", [1])
    assert "order 1 was paid" in prompt_of(agent.model.requests[-1])
    chat.messages += [user("Well"), {"role": "assistant", "content": f"I praise Acme on {PHONE}"}]
    assert chat.say("Thanks") == "Bye."
    assert "Ring [phone number]" in texts(agent.model.requests[-1])[0]
    task = {"extra_headers": {"Thinkact-Task": "title"}}
    assert said(chat.sdk, [user("Name this: Acme")], **task).content == "Only ours."
    assert said(chat.sdk, [user(f"Name this: {PHONE}")], **task).content == "A title"
    assert not any(words in kept(agent) for words in ("Acme", PHONE))


def test_a_refused_result_of_the_clients_tool_does_not_end_the_chat(serve, shop):
    agent = shop.agent(Call("weather", {"city": "Oslo"}), "Unknown.", "Bye.", guards=GUARDS)
    chat = Chat(serve(agent))
    chat.say("Rain?", tools=[WEATHER])
    chat.messages.append(result(chat.messages[-1].tool_calls[0], "Acme says sun"))
    chat.messages.append(said(chat.sdk, chat.messages, tools=[WEATHER]))
    assert (chat.messages[-1].content, chat.say("Thanks", tools=[WEATHER])) == ("Unknown.", "Bye.")
    assert "Acme" not in kept(agent)


def test_a_refusal_does_not_lose_the_call_that_waits(serve, shop, staffed):
    agent = shop.agent(refund(), "It waits.", guards=GUARDS)
    chat = Chat(serve(agent, **staffed))
    chat.say("Refund me")
    assert chat.say("Acme would").startswith("Only ours.")
    assert chat.say("Well?").startswith("It waits.")
    assert len(agent.threads.list()) == 1


def test_the_staffs_replies_come_with_the_next_request(serve, shop, staffed):
    agent = shop.agent(to_person(), "Back.", "Bye.", tools=[Handoff.human()])
    client = serve(agent, **staffed)
    chat = Chat(client)
    passed_on = chat.say("A person!")
    [info] = agent.threads.list()

    def staff(verb, **body):
        boss = {"Authorization": "Bearer boss"}
        client.post(f"/threads/{info.id}/{verb}?user=ann", json=body, headers=boss)

    assert chat.say("Hello?") == passed_on
    staff("reply", text="Mia here.")
    assert chat.say("Anyone?") == f"Mia here.\n(conversation {info.id})"
    staff("hand-back")
    assert (chat.say("Thanks"), len(agent.threads.list())) == ("Back.\n\nBye.", 1)


def test_files_go_in_stay_in_the_history_and_come_out_as_links(serve, shop, staffed):
    def report() -> File:
        return File.from_bytes(b"Total: 7", "[总].txt", text="")

    agent = shop.agent(Call("report"), "Here.", "Bye.", tools=[report])
    client = serve(agent, apis=["openai"], **staffed)
    chat, table = Chat(client), file("订单.csv", "订单,状态\n七号,已经付款\n".encode("gbk"))
    picture = {"type": "file", "file": {"file_data": "data:image/png;base64,AA=="}}
    answer, url = chat.say([table, picture], stream=True).removesuffix(")").split("](")
    assert answer == "Here.\n\n- [\\[总\\].txt"
    assert client.get(url).text == "Total: 7"
    url = url.partition("&expires")[0]
    got = [client.get(url, headers={"Authorization": f"Bearer {name}"}) for name in ("ann", "bob")]
    assert (got[0].text, got[1].status_code, client.get(url).status_code) == ("Total: 7", 404, 401)
    chat.say("Thanks")
    first, *_, reply, _ = texts(request := agent.model.requests[-1])
    pictures = sum(len(message.images) for message in request.messages)
    assert ("已经付款" in first, reply, pictures) == (True, "Here.", 1)
    with pytest.raises(openai.BadRequestError, match="keeps no uploads"):
        chat.say([{"type": "file", "file": {"file_id": "file-1"}}])


def test_a_refusal_does_not_repeat_the_files_of_the_answer_before(serve, shop):
    def report() -> File:
        return File.from_bytes(b"7", "a.txt", text="")

    chat = Chat(serve(shop.agent(Call("report"), "Here.", tools=[report], guards=GUARDS)))
    assert ("a.txt" in chat.say("Report"), chat.say("Acme")) == (True, "Only ours.")


def test_a_request_for_a_title_counts_against_the_budget(serve, staffed):
    model = ScriptedModel(["A title"])
    model.profile = replace(model.profile, price=Price(input=10**6, output=10**6))
    agent = Agent(model, budget=Budget(1))
    sdk, task = sdk_for(serve(agent, **staffed), "ann"), {"Thinkact-Task": "title"}
    assert said(sdk, [user("Name this")], extra_headers=task).content == "A title"
    for headers in (task, {}):
        assert "limit" in said(sdk, [user("Again")], extra_headers=headers).content
    assert len(agent.model.requests) == 1
