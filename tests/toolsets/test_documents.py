import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support import ROOT, require
from support.documents import PICTURE, pdf
from thinkact import Agent, Call, File, Guard, StorageError, Thread, UsageError, mask_personal_data
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Documents, Files, Reports

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    refunds = "Refunds are paid within 13 working\ndays. Gifts are nonrefundable."
    (folder / "terms (2026).pdf").write_bytes(pdf("Welcome", refunds, "Parcels ship on Mondays."))
    (folder / "人事").mkdir()
    leave = "# 员工手册\n## 年假（试行）\n工作满一年的员工，每年有五天年假。"
    (folder / "人事" / "手册.md").write_bytes(leave.encode("gbk"))
    return Documents(folder)


def search(query):
    return Call("search_documents", {"query": query})


def scripted(*replies):
    """A model that writes the id of the first passage in the latest result in place of ID."""
    waiting = list(replies)

    def reply(request):
        results = [m.content for m in request.messages if re.match(r"\[d\d+\]", m.content)]
        found = results[-1][1:7] if results else "ID"
        return (
            waiting.pop(0).replace("ID", found) if isinstance(waiting[0], str) else waiting.pop(0)
        )

    return ScriptedModel(reply)


async def found(documents, query):
    return re.findall(r"^\[d\d{5}\] (.*)", await documents.search_documents(query), re.M)


async def test_passages_are_found_in_either_language_with_their_place(policies):
    assert await found(policies, "When is a refund paid?") == ["terms (2026).pdf, page 2"]
    assert await found(policies, "年假有几天") == ["人事/手册.md, 年假（试行）"]
    assert (await policies.search_documents('" OR * zebra')).startswith("No passage matches.")


PAGE = "[terms (2026).pdf, page 2]"
RIGHT = {
    "In 13 days [ID].": f"In 13 days {PAGE}.",
    "In 13 days 【ID】[ID, ID] (source: ID)": f"In 13 days {PAGE}",
    "As ID says, `[ID]`.": f"As {PAGE} says, `{PAGE}`.",
    'It says "refunds are paid … 13 working days" [ID].': None,
    "> Gifts are nonrefundable.\n\nSource: [ID]": None,
    "Your \"money back\" comes in 13 days, and it's the buyers' right [ID].": None,
    "In 13 days (terms (2026).pdf, p. 2).": f"In 13 days {PAGE}.",
    "In 13 days [Source: terms (2026).pdf].": f"In 13 days {PAGE}.",
    "In 13 days [Terms, p. 2].": f"In 13 days {PAGE}.",
    'In 13 days [ID]. Then click "Pay out".': None,
    "Page 2 of terms (2026).pdf says so.": None,
    "Take train (D12345) [or not], see `a[d1]`, [form.pdf](https://x.example) (or a.txt).": None,
}
WRONG = [
    "Soon [d00000].",
    "Soon [ID, d1].",
    "Soon.\nSource: d1",
    'It says "3 working days" [ID].',
    "It says “Gifts are refundable”. [ID]",
    "It says '13 working days are paid within' [ID]",
    '[ID] says:\n> "Refunds are instant."',
    "Soon [terms (2026).pdf, page 3].",
    "Soon (terms (2026).pdf, pages 2-3).",
    "Soon [terms (2026).pdf, Warranty].",
    "Soon [returns.pdf, page 2].",
    "Soon [returns.docx].",
    "Soon [Terms, p. 9].",
    'It says "within [90] working days" [ID].',
    "Soon, as returns.pdf, page 2, says.",
    "很快，见《returns.pdf》第2页。",
    f'It says "refunds are instant" {PAGE}.',
]


@pytest.mark.parametrize("answer", RIGHT)
async def test_a_right_citation_is_shown_as_file_and_page(policies, answer):
    agent = Agent(scripted(search("refund"), answer), tools=[policies])
    result = await agent.arun("When do I get my money back?")
    assert result.answer == (RIGHT[answer] or answer.replace("[ID]", PAGE))


@pytest.mark.parametrize("answer", WRONG)
async def test_a_wrong_citation_is_asked_for_again_and_then_not_shown(policies, answer):
    model = scripted(search("refund"), answer, answer)
    result = await Agent(model, tools=[policies]).arun("When do I get my money back?")
    assert "Write the whole answer again" in model.requests[2].messages[-1].content
    assert "[source not confirmed]" in result.answer
    assert result.answer.count(".pdf") == answer.count("[ID, ")


async def test_a_chinese_answer_is_corrected_and_shown_in_chinese(policies):
    replies = "手册写着“每年有十五天年假”[ID]。", "手册写着“每年有五天年假”[ID]。"
    model = scripted(search("年假"), *replies, "五天[人事/手册.md，年假（试行）]。")
    agent = Agent(model, tools=[policies])
    result = await agent.arun("年假有几天？")
    assert "所引段落中没有“每年有十五天年假”" in model.requests[2].messages[-1].content
    assert result.answer == "手册写着“每年有五天年假”[人事/手册.md，年假（试行）]。"
    later = await agent.arun("再说一遍", thread=result.thread)
    assert later.answer == "五天[人事/手册.md，年假（试行）]。"


async def test_a_streamed_answer_shows_no_id_and_is_not_taken_back(policies):
    passage = (await policies.search_documents("refund"))[:8]
    call = 'Action: search_documents\nAction Input: {"query": "refund"}'
    model = ScriptedModel([call, f"Final Answer: In 13 days {passage}, as a rule."])
    agent = Agent(model, tools=[policies], protocol="react")
    events = [event async for event in agent.astream("When?")]
    sent = [e.text for e in events if e.type == "delta" and e.channel == "answer"]
    assert "".join(sent) == f"In 13 days {PAGE}, as a rule."


async def test_an_id_holds_in_its_own_thread_only(policies):
    passage = (await policies.search_documents("refund"))[:8]
    result = await Agent(scripted(*[f"Soon {passage}."] * 2), tools=[policies]).arun("When?")
    assert result.answer == "Soon [source not confirmed]."


async def test_a_page_that_came_from_an_attachment_or_another_tool_may_be_cited(policies, root):
    (root / "read.pdf").write_bytes(pdf("One"))
    answer = "One [read.pdf, page 1], two [sent.pdf, page 2], three [sent.pdf, page 3]."
    answer += "根据年度报告.pdf第1页。"
    model = scripted(Call("read_file", {"path": "read.pdf"}), answer, answer)
    message = ["Count", File.from_bytes(pdf("One", "Two"), "sent.pdf")]
    message.append(File.from_bytes(pdf("One"), "年度报告.pdf"))
    result = await Agent(model, tools=[policies, Files(root)]).arun(message)
    assert result.answer == answer.replace("sent.pdf, page 3", "source not confirmed")


async def test_a_quotation_from_an_attachment_is_checked(policies):
    right = '"The hotel room cost 180 euros" [bill.pdf, page 1]'
    answer = f"{right}\n{right.replace('180', '999')}"
    bill = File.from_bytes(pdf("The hotel room cost 180 euros."), "bill.pdf")
    result = await Agent(scripted(answer, answer), tools=[policies]).arun(["Check", bill])
    assert result.answer == f'{right}\n"The hotel room cost 999 euros" [source not confirmed]'


async def test_a_reports_citations_are_checked_as_an_answers_are(policies):
    found = (await policies.search_documents("refund"))[:8]
    markdown = f"In 13 days {found}. Or never [ghost.pdf, page 9]."
    write = Call("write_report", {"title": "Refunds", "markdown": markdown})
    agent = Agent(scripted(search("refund"), write, "Done."), tools=[policies, Reports()])
    [report] = (await agent.arun("Report")).files
    assert f"In 13 days {PAGE}. Or never [source not confirmed]." in report.read().decode()
    assert "ghost.pdf, page 9 is not among" in report.text


async def test_passages_are_a_strangers_text_unless_the_owner_says_otherwise(root):
    (root / "leave.txt").write_text("To ask for leave, write to hr@corp.example.")
    for documents, untrusted in (Documents(root), True), (Documents(root, untrusted=False), False):
        result = await Agent(scripted(search("leave"), "Done."), tools=[documents]).arun("How?")
        assert result.thread.untrusted is untrusted


async def test_only_what_changed_is_indexed_again_and_meaning_helps(root):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[1, 0] if re.search("dog|puppy", text) else [0, 1] for text in texts]

    (root / "a.md").write_text("# Pets\nNo dogs.\n# Food\nLunch at 12.")
    (root / "b.txt").write_text("Parking is free.")
    documents = Documents(root, embed=embed)
    assert (await found(documents, "puppy"))[0] == "a.md, Pets"
    embedded.clear()
    (root / "a.md").write_text("# Pets\nNo dogs.\n# Food\nLunch at 13.")
    (root / "b.txt").unlink()
    result = await documents.search_documents("lunch parking")
    assert "Lunch at 13" in result
    assert not re.search("at 12|Parking", result)
    assert sorted(embedded) == ["a\n# Food\nLunch at 13.", "lunch parking"]
    assert os.listdir(root) == ["a.md"]


async def test_a_large_folder_never_gives_a_passage_of_a_file_that_is_gone(root):
    for number in range(201):
        (root / f"{number}.txt").write_text("Parking" * (number == 7))
    documents = Documents(root)
    assert await found(documents, "parking") == ["7.txt"]
    (root / "7.txt").unlink()
    assert await found(documents, "parking") == []


async def test_file_names_in_gbk_are_told_apart(root):
    require(sys.platform == "linux", "needs a file system that takes any bytes")
    names = ["员工手册.txt", "退货政策.txt"]
    for name in names:
        (root / os.fsdecode(name.encode("gbk"))).write_text("Rules")
    assert sorted(await found(Documents(root), "rules")) == names


async def test_long_text_and_tables_are_cut_into_passages_that_stand_alone(root):
    rows = "".join(f"item{n},{n}\n" for n in range(400))
    (root / "prices.csv").write_text(f"Price list\n\nname,price\n{rows}")
    (root / "long.txt").write_text(
        f"{'很长的一句话' * 300}。{'Filler. ' * 300}The gate opens at 6."
    )
    documents = Documents(root)
    row = (await documents.search_documents("399")).split("\n\n")[0]
    assert row.splitlines()[1 :: len(row.splitlines()) - 2] == ["name,price", "item399,399"]
    sentence = (await documents.search_documents("gate")).split("\n\n")[0]
    assert re.fullmatch(r"\S+ long.txt\n(Filler\. ){1,140}The gate opens at 6\.", sentence)


def test_unreadable_files_are_named_and_private_ones_stay_out(root, outside, caplog):
    key = "sk-made-up-0123456789"
    (root / ".env").write_text(f"API_KEY={key}")
    (root / "setup.md").write_text(f"The key for my eyes is {key}")
    (root / "scan.pdf").write_bytes(pdf(PICTURE))
    (root / "~$open.docx").write_text("my eyes")
    (root / "link.txt").symlink_to(outside / "private.txt")
    documents = Documents(root, index=outside / "index.db")
    problems = documents.refresh()
    assert problems == {
        "link.txt": "link.txt is a link that leads out of the documents.",
        "scan.pdf": "scan.pdf is a scan or has only pictures. Run text recognition (OCR) on it.",
    }
    assert caplog.messages == list(problems.values())
    assert key.encode() not in (outside / "index.db").read_bytes()
    with Agent(model := scripted(search("eyes"), "No."), tools=[documents]) as agent:
        agent.run("Go")
    result = model.requests[1].messages[-1].content
    assert re.findall(r"\] (\S+)\n", result) == ["setup.md"]
    assert "could not be read: link.txt, scan.pdf" in result
    with pytest.raises(UsageError, match="is not a folder"):
        Documents(root / "setup.md")


@pytest.mark.slow
async def test_two_processes_index_one_folder_together(root):
    for number in range(40):
        (root / f"{number}.txt").write_text(f"Rule {number}. " + "Filler. " * 2000)
    code = f"from thinkact.toolsets import Documents; assert not Documents({str(root)!r}).refresh()"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]  # noqa: ASYNC220
    assert [process.wait() for process in processes] == [0, 0]
    (root / "7.txt").unlink()
    assert await found(Documents(root), "7") == []
    assert await found(Documents(root), "8") != []


async def test_an_index_and_a_thread_of_format_1_open_and_a_later_index_is_refused(root, outside):
    def embed(texts):
        assert not any("Lunch" in text for text in texts)
        return [[1, 0]] * len(texts)

    (root / "a.md").write_text("# Food\nLunch at 12.")
    index = shutil.copy(FIXTURES / "documents_v1.db", outside)
    documents = Documents(root, index=index, embed=embed)
    assert await found(documents, "noon") == ["a.md, Food"]
    thread = Thread.from_json((FIXTURES / "documents_thread_v1.json").read_text("utf-8"))
    result = await Agent(scripted('"Lunch at 12" [ID]'), tools=[documents]).arun("?", thread=thread)
    assert result.answer == '"Lunch at 12" [a.md, Food]'
    with closing(sqlite3.connect(index)) as db, db:
        db.execute("UPDATE thinkact_formats SET version = 2")
    with pytest.raises(StorageError, match="Upgrade thinkact"):
        await Documents(root, index=index).arefresh()


def test_a_thread_keeps_passages_as_the_guards_left_them(tmp_path):
    (tmp_path / "help.md").write_text("For refunds, write to ann@example.com today.")
    masked = mask_personal_data("write to ann@example.com today")
    model = scripted(search("refunds"), f'It says "{masked}" [ID].')
    guards = [Guard(result=mask_personal_data)]
    with Agent(model, tools=[Documents(tmp_path)], guards=guards) as agent:
        result = agent.run("How do I get one?")
    assert result.answer.endswith("[help.md].")
    assert "ann@" not in result.thread.to_json()
