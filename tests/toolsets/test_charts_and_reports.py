import base64
import csv
import io
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import docx
import openpyxl
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from support import require
from support.calling import finished
from thinkact import Agent, Call, File, Guard, Refuse, Thread, mask_personal_data
from thinkact.testing import ScriptedModel
from thinkact.toolsets import SQL, Charts, Reports

SALES = "month,region,amount\n2026-01,North,10\n2026-01,South,30\n2026-02,North,20\n"
BY_REGION = "SELECT region, sum(amount) total FROM sales GROUP BY 1"
BLUE, ORANGE = (31, 119, 180), (255, 127, 14)
TEXTS = [
    "=1+1",
    "+1",
    "-2",
    "@A1",
    " =1",
    "{=A1}",
    "<r>&</r>",
    "007",
    "https://example.com",
    "北京",
]


def query(sql):
    return Call("run_query", {"sql": sql})


def chart(kind="bar", title="By region"):
    return Call("draw_chart", {"kind": kind, "title": title})


def export(kind):
    return Call("export_table", {"name": "out", "format": kind})


def report(markdown, kind="html", title="Sales"):
    return Call("write_report", {"title": title, "markdown": markdown, "format": kind})


def analyst(*replies, database=None, **options):
    tools = [SQL(database, max_rows=1), Charts(), Reports()]
    return Agent(ScriptedModel([*replies, "Done."]), tools=tools, **options)


def run(*replies, data=SALES, **options):
    return analyst(*replies, **options).run(["Go.", File.from_bytes(data.encode(), "sales.csv")])


def areas(file):
    """How many pixels have each colour."""
    colours = Image.open(io.BytesIO(file.read())).convert("RGB").getcolors(10**6)
    return {colour: count for count, colour in colours}


def rows_of(file):
    return list(csv.reader(io.StringIO(file.read().decode("utf-8-sig"))))


def test_a_chart_and_a_report_are_whole_after_a_restart(tmp_path):
    journal = str(tmp_path / "journal.db")
    with analyst(query("SELECT * FROM sales"), journal=journal) as agent:
        first = agent.run(["Go.", File.from_bytes(SALES.encode(), "sales.csv")], thread="t")
    assert "South" not in finished(first)[0].output
    calls = [chart(), export("csv"), report("Up.\n\n![](out.csv)"), report("1. **Up**", "docx")]
    with analyst(calls, journal=journal) as agent:
        picture, table, page, word = agent.run("Draw it.", thread="t").files
        assert areas(picture)[BLUE] == pytest.approx(areas(picture)[ORANGE], rel=0.03)  # 30 each
        assert rows_of(table) == list(csv.reader(io.StringIO(SALES)))
        html = BeautifulSoup(page.read(), "html.parser")
        assert base64.b64decode(html.img["src"].partition(",")[2]) == picture.read()
        assert [[cell.text for cell in row] for row in html("tr")] == rows_of(table)
        document = docx.Document(io.BytesIO(word.read()))
    assert [paragraph.text for paragraph in document.paragraphs] == ["Sales", "1.\tUp", ""]
    assert len(document.inline_shapes) == 1


def test_a_copy_of_a_thread_exports_its_attachments_last_result():
    copy = Thread.from_json(run(query(BY_REGION)).thread.to_json())
    (table,) = analyst(export("csv")).run("Save it.", thread=copy).files
    assert rows_of(table) == [["region", "total"], ["North", "30"], ["South", "30"]]


def test_a_block_of_code_exports_what_an_earlier_block_found():
    blocks = [f"run_query(sql={BY_REGION!r})", "export_table(name='out', format='csv')"]
    (table,) = run(*(f"```python\n{block}\n```" for block in blocks), protocol="code").files
    assert rows_of(table)[-1] == ["South", "30"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sql"),
    [
        ("pie", BY_REGION),
        ("line", "SELECT * FROM sales"),
        ("line", "SELECT region, amount * 2, amount FROM sales WHERE month = '2026-01'"),
        ("scatter", "SELECT region, amount, amount * amount FROM sales"),
        ("bar", "SELECT printf('%.40c', 'x') || amount, amount, -amount FROM sales"),
    ],
)
def test_each_kind_shows_each_series(kind, sql):
    (picture,) = run(query(sql), chart(kind, r"$\broken{ and $5")).files
    assert {BLUE, ORANGE} <= areas(picture).keys()


@pytest.mark.slow
def test_chinese_is_drawn_and_letters_with_no_font_are_named():
    result = run(
        query(BY_REGION), chart(title="华东"), chart(title="西部"), chart(title="\U00030000")
    )
    outputs = [event.output for event in finished(result)]
    require("No font" not in outputs[1], "no Chinese font is installed")
    assert result.files[0].digest != result.files[1].digest  # two rows of boxes would be alike
    assert "No font on this machine has the characters \U00030000" in outputs[3]


@pytest.mark.parametrize(
    ("calls", "advice"),
    [
        ([chart()], "First run a query"),
        ([query(BY_REGION), query("SELECT nothing"), chart()], "First run a query"),
        ([query("SELECT 'North', 30"), chart()], "reads no table"),
        ([query("SELECT region FROM sales"), chart()], "a column of labels and then"),
        ([query(BY_REGION + " LIMIT 0"), chart()], "no rows"),
        ([query("SELECT region, amount FROM sales"), chart()], "'North' is in more than one row"),
        ([query("SELECT amount, -amount FROM sales"), chart("pie")], "not negative"),
        ([query("SELECT * FROM sales"), chart("pie")], "can show 1 series"),
        ([report("![](https://example.com/a.png)")], "no chart or table named"),
        ([report("![](../a.png)", "docx")], "no chart or table named"),
    ],
)
def test_a_call_that_would_mislead_is_refused_with_advice(calls, advice):
    result = run(calls)
    assert advice in finished(result)[-1].output
    assert not result.files


def test_a_result_that_is_too_big_is_refused_and_not_cut():
    data = "n\n" + "\n".join(map(str, range(101)))
    calls = [query("SELECT n, n FROM sales"), chart()]
    calls += [query("SELECT 1 FROM sales a, sales b"), report("![](query)")]
    outputs = [event.output for event in finished(run(*calls, data=data))]
    assert "can show 100 labels, and the result has 101" in outputs[1]
    assert "over 10000 rows" in outputs[3]


def test_an_export_has_the_query_as_an_interceptor_let_it_run():
    async def north_only(call, context, proceed):
        if call.name == "run_query":
            sql = f"SELECT * FROM ({call.arguments['sql']}) WHERE region = 'North'"
            call = replace(call, arguments={"sql": sql})
        return await proceed(call)

    (table,) = run(query(BY_REGION), export("csv"), interceptors=[north_only]).files
    assert rows_of(table) == [["region", "total"], ["North", "30"]]


def test_guards_reach_every_row_of_an_export_and_all_of_a_report():
    data = "n,phone\n" + "".join(f"{n},{13800138000 + n}\n" for n in range(1500))
    calls = [query("SELECT * FROM sales"), export("csv"), report("Ask ann@example.com ![](query)")]
    guards = [Guard(result=mask_personal_data, output=mask_personal_data)]
    table, page = run(*calls, data=data, guards=guards).files
    masked = mask_personal_data("13800138000")
    assert rows_of(table)[1:] == [[str(n), masked] for n in range(1500)]
    assert b"\n1499," in table.read()  # a number is still one, and so has no quotes
    assert page.read().count(masked.encode()) == 1500
    assert b"ann@" not in page.read()


def test_a_chart_lacks_the_rows_that_a_guard_drops():
    def without_south(text, context):
        return "\n".join(line for line in text.split("\n") if "South" not in line)

    calls = [query("SELECT * FROM sales"), chart()]
    colours = areas(run(*calls, guards=[Guard(result=without_south)]).files[0])
    assert BLUE in colours
    assert ORANGE not in colours


def test_a_guard_that_refuses_a_row_which_only_the_file_has_ends_the_turn():
    def check(text, context):
        if "South" in text:
            raise Refuse("Not that.")

    result = run(query(BY_REGION), export("csv"), guards=[Guard(result=check)])
    assert (result.status, result.answer, list(result.files)) == ("refused", "Not that.", [])


async def hide_north(call, context, proceed):
    result = await proceed()
    return result.replace("North", "***") if isinstance(result, str) else result


@pytest.mark.parametrize(
    "hiding",
    [
        {"interceptors": [hide_north]},
        {"guards": [Guard(result=lambda text, context: "Hidden." if "North" in text else None)]},
    ],
)
def test_no_file_is_made_if_it_cannot_follow_what_was_hidden(hiding):
    result = run(query(BY_REGION), export("csv"), **hiding)
    assert not result.files
    assert "cannot follow" in finished(result)[-1].output


def test_a_reports_column_writes_all_its_numbers_alike():
    sql = "SELECT 2026 y, 2600 n FROM sales UNION SELECT 2027, 3950.5"
    page = BeautifulSoup(run(query(sql), report("![](query)")).files[0].read(), "html.parser")
    assert [cell.text for cell in page("td")] == ["2026", "2,600.0", "2027", "3,950.5"]


def test_one_toolset_serves_each_agent_from_its_own_databases(tmp_path):
    reports = Reports()
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(f"x\n{name}")
    for names, tool in [("ab", "b_run_query"), ("c", "run_query")]:
        model = ScriptedModel(
            [Call(tool, {"sql": f"SELECT x FROM {names[-1]}"}), export("csv"), "."]
        )
        tools = [reports, *(SQL(tmp_path / f"{name}.csv") for name in names)]
        assert rows_of(*Agent(model, tools=tools).run("Go.").files) == [["x"], [names[-1]]]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as db, db:
        db.execute('CREATE TABLE t ("=x")')
        values = [*TEXTS, -2, 0.5, 110101199003071234, "2026-03-05"]
        db.executemany("INSERT INTO t VALUES (?)", zip(values))
    calls = [query("SELECT * FROM t"), export("xlsx"), export("csv")]
    book, text = analyst(*calls, database=tmp_path / "a.db").run("Go.").files
    cells = openpyxl.load_workbook(io.BytesIO(book.read())).active["A"]
    last = [-2, 0.5, "110101199003071234", datetime(2026, 3, 5)]
    assert [cell.value for cell in cells] == ["=x", *TEXTS, *last]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]
    written = [cell for (cell,) in rows_of(text)]
    assert written[:6] == ["'=x", "'=1+1", "'+1", "'-2", "'@A1", "' =1"]
    assert written[6:] == [*TEXTS[5:], "-2", "0.5", "110101199003071234", "2026-03-05"]


def test_a_report_loads_and_runs_nothing_from_the_models_text_or_the_data():
    markup = '<script>a()</script><img src="x" onerror="a()">'
    markdown = (
        f"{markup}\n\n[a](javascript:a()) [b](file:///a) [c](https://example.com) `{markup}`\n\n"
        f"```{markup}\n{markup}\x01\n```\n\n| a |\n|--:|\n| {markup} |\n\n![](query)"
    )
    title = f"</title>![](x){markup}"
    calls = [report(markdown, kind, title) for kind in ("html", "docx")]
    page, word = run(query("SELECT * FROM sales"), *calls, data=f"x\n{markup}").files
    html = BeautifulSoup(page.read(), "html.parser")
    assert not html(["script", "img"])
    assert {name for tag in html("h1")[0].find_all_next() for name in tag.attrs} == {
        "href",
        "rel",
        "class",
    }
    assert [link["href"] for link in html("a")] == ["https://example.com"]
    assert (html.title.text, html.h1.text) == (title, title)
    assert [cell.text for cell in html("td")] == [markup, markup]
    document = docx.Document(io.BytesIO(word.read()))
    assert [table.cell(1, 0).text for table in document.tables] == [markup, markup]
    assert not [link for link in document.part.rels.values() if link.is_external]


def test_a_querys_warnings_come_with_each_file_that_is_made_of_it():
    calls = [chart(), export("csv"), report("![](query)")]
    sql = "SELECT region, amount / 3 FROM sales WHERE month = '2026-01'"
    guard = Guard(result=lambda text, context: text.replace("about 9", "about X"))
    result = run(query(sql), calls, data=SALES + "2026-03,South,about 9", guards=[guard])
    assert len(result.files) == 3
    for each in finished(result):
        assert "drops the fraction" in each.output
        assert "'about X'" in each.output
