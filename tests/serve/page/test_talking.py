"""Writing during a run or a wait, refusals, hand-offs, reminders and memory."""

import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from support.browser import (
    CHINESE,
    PHONE,
    Gate,
    GatedModel,
    Till,
    answers,
    box,
    poll,
    press,
    refund,
    say,
    send,
    stale,
    status,
)
from support.serving import Client, until
from support.timers import Clock, brisk  # noqa: F401
from thinkact import Agent, Call, Guard, Handoff, Limits, Memory, Refuse, Usage
from thinkact.core.model import Completion
from thinkact.toolsets import Reminders

BOTH = ["ann", pytest.param("dev", marks=pytest.mark.slow)]
"""A customer gets the chat, and an inspector the timeline."""


def no_rivals(text, context):
    if "Acme" in text:
        raise Refuse("Only <b>our</b> products.")


@pytest.mark.parametrize("user", BOTH)
def test_a_message_during_a_run_shows_at_once_and_steers_it(visit, desk, user):
    gate = Gate()

    async def find_order(number: int) -> str:
        """Find an order."""
        await gate.passed()
        return "shipped"

    model = GatedModel([Call("find_order", {"number": 7}), "Order 8 is on its way."])
    agent = Agent(model, tools=[find_order], guards=[Guard(input=no_rivals)])
    page = visit(desk(agent).url, user)
    say(page, "Where is order 7?")
    stop = page.get_by_role("button", name="Stop")
    expect(stop).to_be_visible()
    send(page, "Sorry, <i>order 8</i>")
    expect(page.locator(".unread")).to_have_text("Sorry, <i>order 8</i>Sent, not read yet")
    send(page, "Is Acme faster?")
    expect(box(page)).to_have_value("")
    expect(stop).to_be_visible()
    page.reload()
    expect(page.locator(".unread .said")).to_have_text(["Sorry, <i>order 8</i>"])

    gate.set()
    expect(answers(page)).to_have_text("Order 8 is on its way.")
    expect(page.locator(".said")).to_have_text(["Where is order 7?", "Sorry, <i>order 8</i>"])
    expect(page.locator(".notice .exact")).to_have_text(["Only <b>our</b> products."])
    expect(page.locator(".unread")).to_be_empty()
    assert model.requests[1].messages[-1].content.endswith("Sorry, <i>order 8</i>")


def test_a_call_waits_through_an_answer_and_an_inspector_sees_the_cost(visit):
    till, paid = Till(), Completion(usage=Usage(100, 10, cost=Decimal("0.00216"), currency="CNY"))
    model = GatedModel([[refund(5), paid], ["It still waits.", paid], "Refunded."])
    page = visit(Agent(model, tools=[till], limits=Limits(approval_seconds=3600)))
    say(page, "Refund me")
    expect(page.locator(".expiry")).to_have_text(re.compile(r"Expires.+\d:\d\d"))
    say(page, "Any news?")
    expect(answers(page)).to_have_text("It still waits.")
    expect(status(page)).to_have_text("Waiting")
    expect(page.locator(".cost")).to_have_text(["0.00216 CNY"] * 2)
    expect(page.locator(".totals")).to_contain_text("0.00432 CNY")
    press(page, "A request above still waits. Show it")
    expect(page.locator(".decision")).to_be_focused()
    press(page, "Approve")
    expect(answers(page).last).to_have_text("Refunded.")
    expect(page.locator(".output")).to_have_text(["receipt for 5.0"])
    expect(page.locator(".call")).to_have_count(1)


@pytest.mark.slow
def test_an_approval_expires_for_the_customer_and_the_manager(visit, desk):
    till, clock, limits = Till(), Clock(), Limits(approval_seconds=60)
    model = GatedModel([refund(5), "Nobody approved it."])
    site = desk(Agent(model, tools=[till], limits=limits, clock=clock))
    customer = visit(site.url, "ann")
    say(customer, "Refund me")
    expect(customer.locator(".veiled .expiry")).to_be_visible()
    manager = visit(f"{site.url}#/approvals", "boss")
    expect(manager.locator(".request .expiry")).to_be_visible()
    clock.now += 61
    until(lambda: len(model.requests) == 2)
    for page in (customer, manager):
        poll(page)
    expect(manager.locator(".verdict")).to_have_text("Expired")
    expect(customer.locator(".veiled")).to_contain_text("Your request expired")
    expect(answers(customer)).to_have_text("Nobody approved it.")
    assert till.paid == []


TO_PERSON = Call("transfer_to_human", {"reason": "Charged <b>twice</b>"})


def test_staff_reply_from_their_queue_and_hand_back(visit, desk):
    model = GatedModel([TO_PERSON, "Anything else?"])
    site = desk(Agent(model, tools=[Handoff.human()]))
    customer = visit(site.url, "ann")
    say(customer, "A person, please")
    expect(status(customer)).to_have_text("With a person")

    staff = visit(site.url, "boss", **PHONE)
    staff.get_by_role("link", name="1 to answer").click()
    row = staff.locator(".rows > a")
    expect(row).to_contain_text("ann · A person, pleaseNeeds a replyCharged <b>twice</b>")
    loading = []
    staff.route(re.compile(r"/threads/\w+\?"), lambda route: loading.append(route), times=1)
    row.click()
    expect(staff.locator(".loading")).to_be_visible()
    assert staff.locator(".composer").is_hidden()  # it cannot yet tell a reply from Ann's message
    while not loading:
        staff.wait_for_timeout(20)
    loading[0].continue_()
    say(staff, "I am <u>here</u>")
    expect(staff.locator(".chat .speaker")).to_have_text("Staff · boss")
    poll(customer)
    expect(customer.locator(".replied")).to_have_text("I am <u>here</u>")
    say(customer, "Thank you")
    expect(customer.locator(".chat .said")).to_have_count(2)
    poll(staff)
    expect(staff.locator(".said").last).to_have_text("Thank you")
    assert len(model.requests) == 1

    press(staff, "Hand back")
    staff.get_by_label("A note for the agent").fill("PRIVATE note")
    press(staff.get_by_role("dialog"), "Hand back")
    expect(answers(staff).last).to_have_text("Anything else?")
    expect(staff.locator(".composer")).to_be_hidden()
    poll(customer)
    expect(answers(customer).last).to_have_text("Anything else?")
    expect(customer.locator(".divider")).to_have_text(["Handed to a person", "Back with the agent"])
    assert not re.search("PRIVATE|twice|boss|For your reply", customer.inner_text("body"))


@pytest.mark.slow
def test_a_console_writes_as_the_user_or_as_staff_and_never_mixes_them_up(visit, serve):
    billing = Agent(GatedModel([TO_PERSON]), name="billing", tools=[Handoff.human()])
    site = serve(Agent(GatedModel([Call("transfer_to_billing")]), tools=[Handoff(billing)]))
    page = visit(site.url)
    say(page, "A person, please")
    expect(page.locator(".divider")).to_have_text(["Handed to billing", "Handed to a person"])
    page.get_by_label("Reply as staff").check()
    say(page, "Hello")
    expect(page.locator(".lane .replied")).to_have_text("Hello")

    box(page).fill("One more thing")
    other = Client(site.url)
    with stale(page):
        other.post(f"/threads/{page.url.split('/')[-1]}/hand-back", json={})
    expect(page.locator(".staff-bar")).to_be_hidden()
    box(page).press("Enter")
    expect(page.locator(".composer .problem")).to_contain_text("has moved on")
    expect(page.locator(".said")).to_have_count(1)


@pytest.mark.usefixtures("brisk")
@pytest.mark.slow
def test_a_reminder_arrives_and_its_notice_links_to_it(visit, desk):
    clock, notices = Clock(), []
    setting = Call("set_reminder", {"text": "HIDDEN tea", "when": "in 2 minutes"})
    model = GatedModel([setting, "好的。", "该喝茶了。"])
    agent = Agent(model, tools=[Reminders()], clock=clock)
    site = desk(agent, notify=notices.append, link="http://desk.test")
    page = visit(site.url, "ann", **CHINESE)
    say(page, "两分钟后提醒我喝茶")
    expect(page.locator(".list .badge")).to_have_text("已回答")
    assert "Asia/Shanghai" in repr(model.requests[0].messages)
    page.get_by_role("link", name="新对话").click()

    clock.now += 180
    notice = until(lambda: next((each for each in notices if each.kind == "timer"), None))
    poll(page)
    expect(page.locator(".list .news")).to_have_text("新消息")
    page.goto(notice.link.replace("http://desk.test/", site.url))
    expect(answers(page)).to_have_text(["好的。", "该喝茶了。"])
    expect(page.locator(".divider")).to_contain_text("定时提醒")
    expect(page.locator(".said")).to_have_text(["两分钟后提醒我喝茶"])
    expect(page.locator(".list [aria-current]")).to_have_count(1)
    expect(page.locator(".news")).to_have_count(0)
    assert "HIDDEN" not in page.content()


def test_a_user_edits_and_deletes_her_own_facts(visit, desk, tmp_path):
    memory = Memory(tmp_path / "memory.db")
    for user, fact in [
        ("ann", "Lives in <b>Oslo</b>"),
        ("ann", "对花生过敏"),
        ("bob", "Has a dog"),
    ]:
        memory.remember(fact, user=user)
    agent = Agent(GatedModel([]), memory=memory, guards=[Guard(input=no_rivals)])
    page = visit(desk(agent).url, "ann")
    page.get_by_role("link", name="Memory").click()
    facts, dialog = page.locator(".fact .exact"), page.get_by_role("dialog")
    expect(facts).to_have_text(["Lives in <b>Oslo</b>", "对花生过敏"])

    press(page.locator(".fact").first, "Edit")
    dialog.get_by_label("Fact").fill("Works at Acme")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_have_text("Only <b>our</b> products.")
    dialog.get_by_label("Fact").fill("Lives in Bergen")
    press(dialog, "Save")
    press(page.locator(".fact", has_text="花生"), "Delete")
    press(dialog, "Delete")
    expect(facts).to_have_text(["Lives in Bergen"])
    assert [fact.content for fact in memory.facts(user="ann")] == ["Lives in Bergen"]


def test_a_message_can_be_sent_before_its_thread_has_loaded(visit, serve):
    agent = Agent(GatedModel(["Hello.", "Again."]))
    agent.run("Hi", thread="c")
    page, held = visit(serve(agent).url, own=True), []
    page.route("**/threads/c", lambda route: held.append(route))
    page.evaluate("location.hash = '#/threads/c'")
    expect(page.locator(".thread .loading")).to_be_visible()
    box(page).fill("More")
    box(page).press("Enter")
    expect(box(page)).to_have_value("")
    until(lambda: agent.threads.get("c").turn.end and agent.threads.get("c").turn.number == 2)
    held[0].continue_()
    expect(answers(page).last).to_contain_text("Again.")
