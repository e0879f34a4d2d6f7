"""The timeline in Chromium, against the real server and a scripted model."""

import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount

from support.browser import CHINESE, Gate, GatedModel, answers, box, press, say, status
from thinkact import Agent, Call, Image, Limits, ModelError, Tool, tool
from thinkact.core.messages import Usage
from thinkact.core.model import Completion, Restart
from thinkact.memory import Memory
from thinkact.protocols import ReactProtocol
from thinkact.serve import create_app


def weather(city: str) -> str:
    """Today's weather."""
    return f"{city}: sunny"


def refund_tool(made):
    @tool(approval=True)
    def refund(order: int, note: str = "") -> str:
        """Refund an order."""
        made.append((order, note))
        return f"refunded {order}"

    return refund


def test_a_chat_shows_each_step_and_what_the_model_was_sent(visit):
    step = ["Look it up.", Call("weather", {"city": "Oslo"}), Completion(usage=Usage(1200, 34))]
    table = "It is **sunny** &amp; 3~5 or 6~7°\n\n| a | b |\n|---|---|\n| 1 | `<2>` |"
    model = GatedModel([step, table, "**注意：**见 https://example.com/a，谢谢"])
    page = visit(Agent(model, tools=[weather], instructions="Be brief."))
    say(page, "Weather?")

    expect(answers(page).locator("p")).to_have_text("It is sunny & 3~5 or 6~7°")
    expect(answers(page).get_by_role("cell")).to_have_text(["1", "<2>"])
    expect(page.locator(".step .label")).to_have_text(["Thought", "Action", "Observation"])
    expect(page.locator(".step .content")).to_have_text(
        ["Look it up.", re.compile(r"weather.+s\s*cityOslo"), "Oslo: sunny"]
    )
    expect(page.locator(".step > .facts")).to_contain_text("1,200 in · 34 out")
    expect(page.get_by_role("link", name="Weather?")).to_contain_text("Answered")

    press(page.locator("article.answer"), "See what the model was sent")
    sheet, sent = page.get_by_role("dialog"), model.requests[1]
    expect(sheet.locator("h3")).to_have_text(
        ["system", "tools", "user", "user", "assistant", "tool · weather"]  # the date comes first
    )
    assert sheet.locator(".output").first.text_content() == sent.system
    expect(sheet.locator("summary")).to_have_text([spec.name for spec in sent.tools])
    expect(sheet.locator(".output").last).to_have_text("Oslo: sunny")
    page.keyboard.press("Escape")
    expect(sheet).to_have_count(0)

    say(page, "再说一次")
    expect(answers(page).locator("strong")).to_have_text(["sunny", "注意："])
    expect(answers(page).get_by_role("link")).to_have_text("https://example.com/a")


@pytest.mark.slow
def test_what_was_sent_includes_a_ban_on_calls_and_a_grammar(visit):
    def sheet_of(agent):
        page = visit(agent)
        say(page, "Weather?")
        press(page.locator("article.answer"), "See what the model was sent")
        return page.get_by_role("dialog")

    model = GatedModel([Call("weather", {"city": "Oslo"}), "Sunny."])
    sheet = sheet_of(Agent(model, tools=[weather], limits=Limits(steps=1)))
    expect(sheet).to_contain_text("not allowed to call a tool")

    model = GatedModel(["Final Answer: Sunny."])
    model.profile = replace(model.profile, grammar=True)
    sheet = sheet_of(Agent(model, protocol=ReactProtocol(grammar=True)))
    expect(sheet.locator("h3").last).to_have_text("grammar")
    assert sheet.locator(".output").last.text_content() == model.requests[0].grammar
    expect(sheet).not_to_contain_text("not allowed")


def test_calls_are_edited_approved_and_denied_in_place(visit):
    made, long_number = [], 2**63 - 1
    calls = [
        Call("refund", {"order": long_number, "note": "pay \u202egnp.exe\U000e0141"}),
        Call("refund", {"order": 2}),
    ]
    model = GatedModel([calls, "Done."])
    page = visit(Agent(model, tools=[refund_tool(made)]))
    say(page, "Refund both")
    first, second = page.locator(".call").first, page.locator(".call").last
    expect(first.locator("dd")).to_have_text([str(long_number), "pay U+202Egnp.exeU+E0141"])
    expect(page.get_by_role("link", name="Refund both")).to_contain_text("Waitingrefund, refund")

    press(first, "Edit")
    for wrong, problem in [("12,", "must be a number"), ("1.5", "edited arguments (order: ")]:
        first.get_by_label("order").fill(wrong)
        press(first, "Approve with changes")
        expect(first.get_by_role("alert")).to_contain_text(problem)
    assert made == []
    first.get_by_label("order").fill(str(long_number - 1))
    first.get_by_label("note").fill("two\nlines")
    press(first, "Approve with changes")
    expect(first.locator(".verdict")).to_have_text("Approved with changes")

    press(second, "Deny")
    page.keyboard.press("Escape")
    expect(second.get_by_role("button")).to_have_text(["Approve", "Edit", "Deny"])
    press(second, "Deny")
    page.keyboard.type("Too late")
    page.keyboard.press("Enter")
    expect(answers(page)).to_have_text("Done.")
    assert made == [(long_number - 1, "two\nlines")]
    assert "Too late" in model.requests[1].messages[-1].content


def test_a_sub_agent_is_nested_and_its_question_and_outside_call_are_answered(visit):
    locate = Tool("locate", "Find the user.", {"type": "object", "properties": {}}, None)
    inner = GatedModel([Call("ask_user", {"question": "Which *day*?"}), Call("locate"), "Rain."])
    expert = Agent(inner, tools=[locate], name="expert")
    page = visit(Agent(GatedModel([Call("expert", {"task": "Forecast"}), "Wet."]), tools=[expert]))
    say(page, "Forecast?")
    nested = page.locator(".call .nested")
    expect(nested.locator(".question em")).to_have_text("day")
    nested.get_by_label("Your answer").fill("Monday")
    press(nested, "Answer")
    nested.get_by_label("The call's result").fill("Bergen")
    press(nested, "Give result")
    expect(answers(page)).to_have_text("Wet.")
    expect(page.locator(".output")).to_have_text(["Bergen", "Rain."])
    assert [r.messages[-1].content for r in inner.requests[1:]] == ["Monday", "Bergen"]


def test_a_block_of_code_is_shown_with_its_calls_and_notes_are_folded(visit, tmp_path):
    made, code = [], 'print(weather("Oslo"))\nprint(refund(order=7))'
    model = GatedModel(["Noted.", f"```python\n{code}\n```", "Done."])
    tools, memory = [weather, refund_tool(made)], Memory(tmp_path / "memory.db")
    agent = Agent(model, tools=tools, protocol="code", memory=memory)
    agent.run("My kettle is order 7", thread="earlier")
    page = visit(agent)
    say(page, "Refund my kettle")
    expect(page.locator(".code .exact")).to_have_text(code)
    expect(page.locator(".nested .name")).to_have_text(["weather", "refund"])
    press(page.locator(".nested"), "Approve")
    expect(answers(page)).to_have_text("Done.")
    outputs = ["Oslo: sunny", "refunded 7", "Oslo: sunny\nrefunded 7"]
    expect(page.locator(".output")).to_have_text(outputs)
    page.get_by_text("Recalled from memory").click()
    expect(page.locator(".aside")).to_contain_text("My kettle is order 7")


def test_a_compaction_is_a_folded_line_and_hides_no_message(visit, serve):
    agent = Agent(GatedModel(lambda request: "In short.", window=4000))
    for turn in range(8):
        agent.run(f"{turn} " + "word " * 400, thread="long")
    page = visit(f"{serve(agent).url}#/threads/long")
    expect(page.locator(".said")).to_have_count(8)
    page.get_by_text("were summarised").first.click()
    expect(page.locator(".aside[open]")).to_contain_text("In short.")


def test_a_reload_in_mid_run_catches_up_and_a_retry_drops_the_draft(visit):
    first, second = Gate(), Gate()
    reply = ["A false ", "start", first, Restart("overloaded"), "It is ", second, "sunny."]
    model = GatedModel([Call("weather", {"city": "Oslo"}), reply])
    page = visit(Agent(model, tools=[weather]))
    say(page, "Weather?")
    draft = page.locator(".draft .prose")
    expect(draft).to_have_text("A false start")
    box(page).fill("unsent")

    page.reload()
    expect(draft).to_have_text("A false start")
    expect(box(page)).to_have_value("unsent")
    first.set()
    expect(draft).to_have_text("It is")
    second.set()
    expect(answers(page)).to_have_text("It is sunny.")
    expect(page.locator(".output")).to_have_text(["Oslo: sunny"])
    expect(draft).to_have_count(0)
    assert len(model.requests) == 2


@pytest.mark.slow
def test_the_page_reconnects_to_a_restarted_server(visit, serve, tmp_path):
    def app(reply):
        agent = Agent(GatedModel([reply]), journal=tmp_path / "threads.db")
        return create_app(agent, stop_seconds=0)

    site = serve(app(["Half a ", Gate()]))
    page = visit(site.url)
    say(page, "Go")
    expect(page.locator(".draft .prose")).to_have_text("Half a")
    site.close()
    expect(page.locator(".offline")).to_contain_text("connection is lost")
    serve(app("A whole answer."), site.port)
    expect(page.locator(".prose")).to_have_text(["A whole answer."])
    expect(status(page)).to_have_text("Answered")
    expect(page.locator(".offline")).to_be_empty()


def test_stopping_failing_and_carrying_on(visit):
    replies = [["Slowly ", Gate()], ModelError("out of credit"), Call("no_such_tool"), "At last."]
    page = visit(Agent(GatedModel(replies), limits=Limits(steps=1)))
    say(page, "Go")
    expect(page.locator(".draft")).to_contain_text("Slowly")
    press(page, "Stop")
    expect(status(page)).to_have_text("Stopped")
    expect(page.locator(".draft")).to_have_count(0)
    press(page, "Carry on")
    expect(page.locator(".notice.danger")).to_contain_text("out of credit")
    press(page, "Carry on")
    expect(answers(page)).to_have_text("At last.")
    expect(page.locator(".notice.warning")).to_contain_text("step limit")
    page.get_by_text("The reply could not be used").click()
    expect(page.locator(".unreadable .output")).to_contain_text("no_such_tool")


def test_html_stays_text_and_nothing_leaves_the_origin(visit, serve):
    received, requested = [], []

    async def record(scope, receive, send):
        if scope["type"] == "http":
            received.append(scope["path"])
            await Response()(scope, receive, send)

    far = serve(record).url
    html = (
        f'<img src="{far}a.png" onerror="window.ran=1"><script>window.ran=1</script>'
        f'<iframe src="{far}b"></iframe><style>@import "{far}c.css";</style>'
        f'<link rel="prefetch" href="{far}d"><meta http-equiv="refresh" content="0;url={far}e">'
    )
    answer = (
        f"{html}\n\n![chart]({far}f.png) ![ref][r] [one](javascript:window.ran=1) "
        f"[two](jav&#x61;script:window.ran=1) [three](data:text/html,x) [four](chat?message=x) "
        f"[good]({far}g) &lt;b&gt;\n\n```{html}\n{html}\n```\n\n[r]: {far}h.png"
    )

    def fetch(url: str):
        """Fetch a page."""
        return [html, Image(f"{far}i.png")]

    model = GatedModel([[html, Call("fetch", {"url": html})], answer])
    # Without the server's policy, so that the page's own care is what is tested.
    page = visit(Agent(model, tools=[fetch]), own=True, bypass_csp=True)
    origin = page.url
    page.on("request", lambda request: requested.append(request.url))
    say(page, html)
    expect(answers(page).locator("p").first).to_have_text(html)
    expect(page.locator(".output .exact")).to_have_text(html)
    expect(page.locator(".arguments dd")).to_have_text(html)
    press(page.locator("article.answer"), "See what the model was sent")
    expect(page.get_by_role("dialog")).to_contain_text(html)

    live = page.locator(".app main, .list, dialog").locator(
        "img, script, iframe, style, link, meta"
    )
    expect(live).to_have_count(0)
    links = page.locator("main a").evaluate_all("all => all.map(a => [a.text, a.href, a.rel])")
    assert [text for text, _, _ in links][-3:] == ["[Image: chart]", "[Image: ref]", "good"]
    assert all(href.startswith(far) and rel == "noreferrer" for _, href, rel in links)
    assert page.evaluate("window.ran") is None
    assert requested
    assert [url for url in requested if not url.startswith(origin)] == []
    assert received == []


@pytest.mark.slow
def test_enter_does_not_send_during_chinese_input(visit):
    model = GatedModel(["好的"])
    page = visit(Agent(model), **CHINESE)
    expect(page.get_by_role("link", name="新对话")).to_be_visible()
    page.evaluate("addEventListener('submit', () => window.sent = (window.sent ?? 0) + 1)")
    box(page).focus()
    ime = page.context.new_cdp_session(page)
    ime.send("Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5})
    enter = {"type": "rawKeyDown", "key": "Enter", "code": "Enter"}
    ime.send("Input.dispatchKeyEvent", enter | {"windowsVirtualKeyCode": 13})
    ime.send("Input.insertText", {"text": "你好"})
    # Safari: the composition is over, and only the key code tells.
    ime.send("Input.dispatchKeyEvent", enter | {"windowsVirtualKeyCode": 229})
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text("世界")
    assert page.evaluate("window.sent") is None
    page.keyboard.press("Enter")
    expect(answers(page)).to_have_text("好的")
    assert model.requests[0].messages[-1].content == "你好\n世界"

    press(page, "English")
    page.reload()
    expect(status(page)).to_have_text("Answered")
    words = "async (name) => Object.keys((await import(`./js/words/${name}.js`)).default)"
    assert page.evaluate(words, "zh") == page.evaluate(words, "en")


@pytest.mark.slow
def test_a_fork_leaves_the_original_and_a_thread_can_be_deleted(visit):
    steps = [Call("weather", {"city": city}) for city in ("Oslo", "Rome")]
    agent = Agent(GatedModel(["Hello.", *steps, "Both.", "Only Oslo."]), tools=[weather])
    agent.run("Hi", thread="trips/北京 #1")
    agent.run("Weather?", thread="trips/北京 #1")
    page = visit(agent)
    page.get_by_role("link", name="Hi").click()
    press(page.locator(".step").first, "Fork from this step")
    press(page, "Carry on")
    expect(answers(page)).to_have_text(["Hello.", "Only Oslo."])
    expect(page.locator(".output")).to_have_text(["Oslo: sunny"])

    fork = page.url
    press(page.locator("li:has([aria-current])"), "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator(".list li")).to_have_count(1)
    page.get_by_role("link", name="Hi").click()
    expect(answers(page)).to_have_text(["Hello.", "Both."])
    page.goto(fork)
    expect(page.get_by_role("heading", name="There is no such thread")).to_be_visible()


@pytest.mark.slow
def test_a_phone_asks_for_the_key_under_a_prefix(visit, serve):
    app = create_app(Agent(GatedModel([f"```\n{'wide' * 100}\n```"])), api_key="open-sesame")
    site = serve(Starlette(routes=[Mount("/bots/one", app)]))
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    page = visit(f"{site.url}bots/one", color_scheme="dark", **phone)
    page.get_by_label("Key", exact=True).fill("wrong")
    press(page, "Continue")
    expect(page.get_by_text("refused that key")).to_be_visible()
    page.get_by_label("Key", exact=True).fill("open-sesame")
    press(page, "Continue")
    box(page).fill("Hi")
    press(page, "Send")
    expect(answers(page)).to_contain_text("widewide")
    assert page.locator(".scroller").evaluate("area => area.scrollWidth") <= 360

    expect(page.get_by_role("navigation")).to_be_hidden()
    press(page, "Threads")
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 24, 26)")
    press(page, "Switch between light and dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Threads")).to_be_focused()


@pytest.mark.slow
def test_a_long_thread_and_a_huge_result_are_shown_in_part(visit, serve):
    def dump(number: int) -> str:
        """Rows."""
        return json.dumps(["行"] * 200_000, ensure_ascii=False) if number == 499 else str(number)

    replies = [*(Call("dump", {"number": number}) for number in range(500)), ">" * 5000 + " deep"]
    agent = Agent(GatedModel(replies), tools=[dump], limits=Limits(steps=None))
    agent.run("Dump", thread="long")
    page = visit(f"{serve(agent).url}#/threads/long")
    expect(page.locator("article.answer")).to_contain_text(">>>>")
    expect(page.locator(".step")).to_have_count(500)
    expect(page.locator("article.answer .facts")).to_be_in_viewport()
    result = page.locator(".output").last
    assert len(result.text_content()) < 1000
    result.get_by_text("Show more").click()
    assert 50_000 < len(result.text_content()) < 60_000
