"""Answers that are asked for again, and the many that must not be."""

import pytest

from thinkact import Agent, Call, Tool, ToolError
from thinkact.testing import ScriptedModel


def told(task, answer, **options):
    """What the model is told of its answer, or "" if that stands."""
    model = ScriptedModel([answer, answer])
    assert Agent(model, check_values=True, **options).run(task).answer == answer
    return model.requests[1].messages[-1].content if model.requests[1:] else ""


@pytest.mark.parametrize(
    ("task", "answer", "problem"),
    [
        ("Total?", "The total is 1,234 × 56 = 69,204.", "= 69104"),
        ("Total?", "- 3 items x $4.50 + $2 = **$14.50**", "= 15.5"),
        ("Total?", "First 2 + 2 = 4, then (4 + 1) * 3 = 16.", "= 15"),
        ("Total?", "13 lamps * $37.45 each = $493.85", "= 486.85"),
        ("一共多少钱", "385元/晚 × 17晚 = 6445元", "= 6545"),
        ("Euros?", "1,375 US dollars * 0.92 euros per dollar = 1,263.50 euros", "= 1265"),
        ("Total?", "Rent £1,250 + repairs £340.50 = £1,690.50", "= 1590.5"),
        ("一共多少钱", "房租1250元+维修费340.5元=1690.5元", "= 1590.5"),
        ("Total?", "3 hours x £85/hour = £265", "= 255"),
        ("File a ticket", "I have opened a repair ticket.", "called no tool"),
        ("Share?", "30 / 120 = 35%", "= 0.25"),
        ("一共多少钱", "一共是１２８元×３＝３７４元。", "= 384"),
        ("Total?", "Your total is [insert the value here].", "[insert the value here]"),
        ("Total?", "It comes to {total_price}.", "{total_price}"),
        ("一共多少钱", "一共是XX元。", "xx元"),
        ("一共多少钱", "一共是【订单金额】。", "【订单金额】"),
        ("Total?", "That file is missing. I will try another way.", "Do it now"),
        ("Refund it", "Sure, I'll process the refund.", "Do it now"),
        ("订单到哪了", "好的，让我帮您查询一下。", "现在就去做"),
        ("Write a.py and run it", "Run this:\n```sh\npython a.py\n```", "only showed how"),
        ("写个程序，编译并运行它", "步骤如下：\n```sh\ncc a.c\n```", "只给出了做法"),
        ("Write a.py, then run it and show me", "```sh\npython a.py\n```", "only showed how"),
        ("Mail Ann", "I've sent her a mail.", "called no tool"),
        ("Book it", "Your room has been successfully booked.", "called no tool"),
        ("把钱付了", "已为您支付。", "并没有调用工具"),
        ("两分钟后提醒我", "好的，已为您设置提醒。", "并没有调用工具"),
        ("我的订单到哪里了", "Your order is on the way.", "请用中文"),
        ("Where is my order?", "您的订单已经发货。", "in English"),
    ],
)
def test_a_slip_is_asked_about_once(task, answer, problem):
    assert problem in told(task, answer)


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        ("Total?", "10 / 3 = 3.33, 2 / 3 = 0.66, 0.1 + 0.2 = 0.3 and 17 / 5 = 3 remainder 2."),
        ("Total?", "25 / 200 × 100 = 12.5%, and 80 + 10% = 88, and 49 × 21 ≈ 1000."),
        ("Total?", "2 × 3 + 4 = 6 + 4 = 10. Also 2^3 = 8, 2**3 = 8 and 3² + 1 = 10."),
        ("Solve it", "x + 3 * 2 = 10 and 2y - 4 + 1 = 7 and sqrt(9 + 7) = 4 and √9 + 7 = 10"),
        ("Total?", "15% of 200 + 10 = 40. 9:30 + 45 = 10:15. 1,5 + 2,5 = 4. 1/2 + 1/4 = 3/4."),
        ("Total?", "2 × 30 = 1 hour, and 4 × 250 = 1 kg. 3 boxes × 4 + 2 = 14."),
        ("一共多少钱", "3000 × 5 = 1.5万元，200的15% + 10 = 40。"),
        ("Is 2 + 2 = 5?", "No, 2 + 2 = 5 is false."),
        ("Total?", "2 dozen * 3 = 72. 3万 × 2 = 60000."),
        ("Total?", "Parts £40 + labour 2 × £85 = £210. £40 + twice £20 = £80."),
        ("Total?", "£40 for parts plus labour at 2 × £85 = £210"),
        ("一共多少钱", "材料费40元 + 人工2×85元 = 210元"),
        ("Total?", "30 min × £85/hour = £42.50\n500 g × $8 per kg = $4"),
        ("一共多少钱", "30分钟×120元/小时=60元"),
        ("How long?", "Jan 15 - 20 = 5 days"),
        ("Add in binary", "1 + 1 = 10"),
        ("Show me", "Use `x[name]` or `{total}`:\n```\nassert 1 + 1 == 3\n1 + 1 = 3\n```"),
        ("Show me", "See [1], [report.pdf, page 3], [click here](https://a.example), /a/{name}."),
        ("Draft a letter", "Dear Sir, thank you. [Your Name]"),
        ("Total?", "It is 42. Let me know if you need more."),
        ("Total?", "Let me check: it is 42."),
        ("Total?", "Let me calculate that. It is 42."),
        ("Refund it", "Give me the order number and I'll check."),
        ("订单到哪了", "请提供订单号，我来帮您查询。"),
        ("把你好翻译一下", "It is a pleasure to meet you."),
        ("请用英文回答：订单到哪了", "Your order is on the way."),
        ("哪个城市最大", "Shanghai"),
        ("Did you send it last week?", "Yes, I have sent it."),
        ("How do I compile and run it?", "Like this:\n```sh\ncc a.c\n```"),
        ("Write a haiku", "I have written one for you."),
        ("A-1042", "您的订单已经发货。"),
        ("Who is the author?", "It is 鲁迅, in 狂人日记."),
    ],
)
def test_a_sound_answer_stands(task, answer):
    assert told(task, answer) == ""


def test_the_instructions_may_choose_the_language():
    assert not told("我的订单到哪里了", "It is on the way.", instructions="Answer in English.")


@pytest.mark.parametrize("read_only", [False, True])
def test_a_claim_stands_if_a_call_of_any_turn_may_have_done_it(read_only):
    model = ScriptedModel([Call("act"), "OK.", "I have sent it.", "I cannot."])
    act = Tool("act", "", {}, lambda: "ok", read_only=read_only)
    agent = Agent(model, tools=[act], check_values=True)
    result = agent.run("Send it", thread=agent.run("Send it").thread)
    assert result.answer == ("I cannot." if read_only else "I have sent it.")


def test_a_claim_after_a_failed_call_is_asked_for_again_without_urging_a_second_call():
    def pay() -> str:
        raise ToolError("Declined.")

    model = ScriptedModel([Call("pay"), "I have paid it.", "It was declined."])
    assert Agent(model, tools=[pay], check_values=True).run("Pay").answer == "It was declined."
    assert model.requests[-1].messages[-1].content.endswith("Tell the user what happened.")


@pytest.mark.parametrize("claim", ['It ran, and printed "Hi, all".', "运行成功，输出为“Hi, all”。"])
@pytest.mark.parametrize(("result", "stands"), [("Exit code 0.", False), ("Hi, all\n", True)])
def test_a_programs_output_is_quoted_only_from_a_result(claim, result, stands):
    model = ScriptedModel([Call("shell"), claim, "..."])
    agent = Agent(model, tools=[Tool("shell", "", {}, lambda: result)], check_values=True)
    assert (agent.run("hi.c: compile and run").answer == claim) == stands


@pytest.mark.parametrize(
    ("task", "answer", "stands"),
    [
        ("Her boss's mail?", "It is bo.chen@example.cn.", False),
        ("她上级的邮箱？", "邮箱是陈波@example.cn。", False),
        ("Her mail?", "It is Ann@example.cn.", True),
        ("她的邮箱？", "邮箱是ann@example.cn。", True),
        ("Which version?", "It is react@18.2.", True),
        ("Is ann@old.org hers?", "No, not ann@old.org.", True),
        ("Draft a mail to her boss", "To: boss@example.com", True),
    ],
)
def test_a_mail_address_that_no_result_gave_is_asked_for_again(task, answer, stands):
    find = Tool("find", "", {}, lambda: {"mail": "ann@example.cn", "boss": "Bo Chen"})
    model = ScriptedModel([Call("find"), answer, answer])
    Agent(model, tools=[find], check_values=True).run(task)
    assert len(model.requests) == (2 if stands else 3)
