import datetime
import io
import os
import select
import subprocess
import sys

import pytest

from support import require
from support.documents import PICTURE, archive, pdf, saved, word
from thinkact import Agent, Call
from thinkact.readers import MAX_BYTES, UnreadableFile, aread, read, read_sheets
from thinkact.readers.children import parse
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Files


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def paragraph(content, settings=""):
    return f"<w:p><w:pPr>{settings}</w:pPr>{content if '<' in content else run(content)}</w:p>"


async def test_a_pdf_has_its_pages_and_names_those_that_are_scans():
    data = pdf("Refunds\ntake 5 days.", "", "七天内退款", PICTURE, f"{PICTURE}Scanned by phone")
    assert (await aread(data, "download.php")).text == (
        "[page 1]\nRefunds\ntake 5 days.\n\n[page 3]\n七天内退款\n\n[page 5]\nScanned by phone\n\n"
        "[A scan or a picture, which was not read: page 4, page 5.]"
    )


def test_what_was_typed_into_a_form_is_read():
    assert read(pdf("Name:", field="Li Hua"), "a.pdf").text == "[page 1]\nName:\nLi Hua"


def test_a_word_file_reads_as_it_would_be_printed():
    def item(text, depth):
        return paragraph(text, f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr>')

    def row(first, merge, second):
        merged = f"<w:tc><w:tcPr><w:vMerge {merge}/></w:tcPr>{paragraph(first)}</w:tc>"
        return f"<w:tr>{merged}<w:tc>{paragraph(second)}</w:tc></w:tr>"

    box = f"<w:txbxContent>{paragraph('In a box')}</w:txbxContent>"
    body = [
        paragraph("Returns", '<w:pStyle w:val="1"/>'),
        *(item("范围", 0), item("Goods", 1), item("Gifts", 1), item("期限", 0), item("Days", 1)),
        paragraph(
            f"{run('Within ')}<w:del><w:r><w:delText>7</w:delText></w:r></w:del>"
            f'<w:ins>{run("30")}</w:ins><w:r><w:footnoteReference w:id="5"/></w:r>'
            "<w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r><w:r><mc:AlternateContent>"
            f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r>"
        ),
        "<w:sdt><w:sdtContent><w:tbl>",
        row("Asia", 'w:val="restart"', "5") + row("", "", "a|b"),
        "</w:tbl></w:sdtContent></w:sdt>",
        paragraph(
            f'{run("10")}<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>6</w:t></w:r>'
        ),
    ]
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="{start}"/><w:numFmt w:val="{form}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for depth, start, form, text in [
            (0, 10, "chineseCounting", "第%1条"),
            (1, 1, "lowerRoman", "(%2)"),
        ]
    )
    data = word(
        "".join(body),
        styles='<w:style w:styleId="1"><w:name w:val="heading 2"/></w:style>',
        numbering=f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
        footnotes=f'<w:footnote w:id="5">{paragraph("Working days")}</w:footnote>',
        header=paragraph("Version 3"),
    )
    assert read(data, "a.docx").text.split("\n\n") == [
        "## Returns",
        *("第十条 范围", "(i) Goods", "(ii) Gifts", "第十一条 期限", "(i) Days"),
        "Within 30[^1]",
        "In a box",
        "| Asia | 5 |\n| Asia | a\\|b |",
        "10⁶",
        "[^1]: Working days",
        "Version 3",
    ]


def test_slides_have_their_groups_tables_charts_and_notes():
    from pptx import Presentation
    from pptx.chart.data import CategoryChartData
    from pptx.enum.chart import XL_CHART_TYPE

    deck, box = Presentation(), (0, 0, 9, 9)
    deck.slides.add_slide(deck.slide_layouts[6])
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "销售"
    slide.shapes.add_group_shape().shapes.add_textbox(*box).text = "In a group"
    slide.shapes.add_table(1, 2, *box).table.cell(0, 1).text = "Cell"
    numbers = CategoryChartData()
    numbers.categories = ["May", "June"]
    numbers.add_series("Units", [3, 4.5])
    slide.shapes.add_chart(XL_CHART_TYPE.LINE, *box, numbers)
    slide.notes_slide.notes_text_frame.text = "Pause here"
    assert read(saved(deck), "a.pptx").text == (
        "[slide 2]\n销售\n\nIn a group\n\n|  | Cell |\n\n"
        "|  | Units |\n| May | 3 |\n| June | 4.5 |\n\nNotes: Pause here"
    )


def test_a_workbook_gives_typed_rows_and_the_text_of_its_visible_sheets():
    from openpyxl import Workbook

    book, when = Workbook(), datetime.datetime(2026, 3, 5, 14, 30)
    rows = [[None] * 4, ["北京", 3, when.date(), "007"], [None, 1.1, when, "#DIV/0!"]]
    for row in rows:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.create_sheet("Costs").sheet_state = "hidden"
    book["Costs"].append([True])
    assert read_sheets(saved(book), "a.xlsx") == [
        ("Sheet", rows, False, [(1, 0, 2, 0)]),
        ("Costs", [[True]], True, []),
    ]
    assert read(saved(book), "a.xlsx").text == (
        "[sheet Sheet]\n| 北京 | 3 | 2026-03-05 | 007 |\n"
        "| 北京 | 1.1 | 2026-03-05 14:30:00 | #DIV/0! |\n\n[Hidden, and so not read: sheet Costs.]"
    )


def test_a_number_keeps_the_meaning_that_its_format_gives():
    from openpyxl import Workbook

    book = Workbook()
    looks = ["0%", "0.0%", '0"%"', "0.00 [$€-407]", '"$"0', "[$-804]0.00", "0_€", "0000"]
    for column, look in enumerate(looks, 1):
        book.active.cell(1, column, 0.15 if column < 3 else 7).number_format = look
    assert read(saved(book), "a.xlsx").parts[0].text == (
        "| 15% | 15% | 7 | 7 € | 7 $ | 7 | 7 | 0007 |"
    )


def test_a_formula_that_was_never_calculated_is_not_taken_for_empty_or_zero():
    from openpyxl import Workbook
    from xlsxwriter import Workbook as Writer

    def written(**result):
        with Writer(data := io.BytesIO(), {"in_memory": True}) as book:
            (sheet := book.add_worksheet()).write("A1", 2)
            sheet.write_formula("B2", "=A1*2", **result)
        return data.getvalue()

    book = Workbook()
    book.active["A1"], book.active["B2"] = 2, "=A1*2"
    for data in saved(book), written():
        assert read_sheets(data, "a.xlsx")[0].rows == [[2, None], [None, "#NOT CALCULATED"]]
    odd_header = (data := written(value=4))[:10] + b"\1\1" + data[12:]
    assert read_sheets(odd_header, "a.xlsx")[0].rows == [[2, None], [None, 4]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_text_and_pages_read_alike_in_any_usual_encoding(encoding):
    text = "商品,退款期限\r\n图书,七天\r\n"
    assert read(text.encode(encoding), "a.csv").text == "商品,退款期限\n图书,七天\n"
    page = '<html><meta charset="gb2312"><title>退款政策</title><script>x</script><h1>七天退款'
    for name in ("a.html", "exported.xls"):
        assert read(page.encode(encoding), name).text == "Title: 退款政策\n\n# 七天退款"


def old_office(stream):
    name = f"{stream}\0".encode("utf-16-le")
    return b"\xd0\xcf\x11\xe0".ljust(512, b"\0") + name.ljust(64, b"\0") + bytes([len(name), 0])


def claiming_size(data, size):
    at = data.rindex(b"PK\1\2") + 24
    return data[:at] + size.to_bytes(4, "little") + data[at + 4 :]


LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >>"
UNREADABLE = {
    "scan.pdf": (lambda: pdf(PICTURE), "is a scan"),
    "locked.pdf": (lambda: pdf("Secret", trailer=LOCK), "is locked"),
    "half.pdf": (lambda: pdf("Text")[:99], "is damaged"),
    "long.pdf": (lambda: pdf(*[""] * 5001), "has 5,001 pages, and the limit is 5,000"),
    "error.pdf": (lambda: b"Access denied", "is damaged, or is not the kind"),
    "nothing.docx": (lambda: b"", "is empty"),
    "blank.docx": (lambda: word(""), "has no text"),
    "half.docx": (lambda: word(paragraph("Text"))[:99], "is damaged"),
    "deep.docx": (lambda: word("<w:sdt>" * 2000 + "</w:sdt>" * 2000), "is nested too deeply"),
    "vast.docx": (lambda: claiming_size(word(""), 2 * 10**9), "unpacks to more than"),
    "locked.xlsx": (lambda: old_office("EncryptedPackage"), "is locked"),
    "old.doc": (lambda: old_office("WordDocument"), "is in the old format"),
    "a.zip": (lambda: archive({"a.txt": "Text"}), "is an archive"),
    "a.bin": (lambda: bytes(range(256)), "is not text"),
    "big.txt": (lambda: bytes(MAX_BYTES + 1), "is over the limit of 100 MB"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name):
    make, cause = UNREADABLE[name]
    with pytest.raises(UnreadableFile, match=f"^{name} {cause}"):
        read(make(), name)


def in_child(code, **options):
    """Evaluates `code` where a parser would run."""
    return parse("builtins:eval", code.encode(), "a.pdf", **options)


def test_a_parser_that_hangs_crashes_or_is_missing_costs_only_its_file(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    pid = "__import__('os').getpid()"
    assert in_child(pid) == in_child(pid) != os.getpid()
    with pytest.raises(UnreadableFile, match=r"took more than 0\.1 seconds"):
        in_child("sum(range(10**15))", timeout=0.1)
    with pytest.raises(UnreadableFile, match="crashed the reader"):
        in_child("__import__('os').abort()")
    with pytest.raises(UnreadableFile, match=r'pip install "\.\[documents\]"'):
        in_child("__import__('not_installed')")
    if sys.platform == "linux":
        with pytest.raises(UnreadableFile, match="more than 2 GB of memory"):
            in_child("len(bytes(3 * 10**9))")
    assert "sk-made-up" not in in_child("print('noise') or str(__import__('os').environ)")


def test_a_busy_child_ends_with_a_parent_that_is_killed(tmp_path):
    require(sys.platform == "linux", "needs Linux")
    os.mkfifo(pipe := tmp_path / "pipe")
    busy = f"(held := open({str(pipe)!r}, 'w')), sum(range(10**15))"
    code = f"""
import sys
from thinkact.readers import read
from thinkact.readers.children import parse
assert read(b"Plain", "a.md").text == "Plain" and "pypdfium2" not in sys.modules
parse("builtins:eval", {busy.encode()!r}, "a.pdf")
"""
    with subprocess.Popen([sys.executable, "-c", code]) as parent, pipe.open() as from_child:
        parent.kill()
        assert select.select([from_child], [], [], 30)[0]  # the pipe closes when the child ends


def test_read_file_gives_a_documents_text_and_does_not_let_it_be_replaced(root):
    (root / "a.pdf").write_bytes(data := pdf("One", "Two"))
    (root / "a.html").write_text("<b>Source</b>")
    calls = [
        Call("read_file", {"path": "a.pdf"}),
        Call("read_file", {"path": "a.html"}),
        Call("write_file", {"path": "a.pdf", "content": "Three"}),
    ]
    with Agent(ScriptedModel([*calls, "Done."]), tools=[Files(root)]) as agent:
        events = agent.run("Go").thread.events
    outputs = [event.output for event in events if event.type == "call_finished"]
    assert outputs[:2] == ["[page 1]\nOne\n\n[page 2]\nTwo", "<b>Source</b>"]
    assert "was not replaced" in outputs[2]
    assert (root / "a.pdf").read_bytes() == data
