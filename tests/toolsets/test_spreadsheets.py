import datetime as dt
import io
import os
import shutil
import sqlite3
import threading
from contextlib import closing

import openpyxl
import pytest

from support.calling import call, finished
from thinkact import Agent, Call, File, Guard, ToolError, mask_personal_data
from thinkact.readers import read
from thinkact.testing import ScriptedModel
from thinkact.toolsets import SQL, Files

CLEAN = "id,city,day,amount\n007,北京,2026-03-05,1200.5\n012,上海,2026-03-25,-30.25"


@pytest.fixture
def table(tmp_path):
    """Saves text or bytes as t.csv, and gives the toolset for it."""

    def table(content, encoding="utf-8"):
        data = content if isinstance(content, bytes) else content.encode(encoding)
        (tmp_path / "t.csv").write_bytes(data)
        return SQL(tmp_path / "t.csv")

    return table


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.merge_cells(row) if isinstance(row, str) else sheet.append(row)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("id;city;day;amount\r007;北京;05.03.2026;1.200,50 €\r012;上海;25.03.2026;30,25-", "utf-8"),
        (
            '销售表,,,\n单位：元,,,\n,,,\nid,city,day,amount\n007,北京,2026年3月5日,"￥1,200.50"\n,,,\n'
            '012,上海,2026年3月25日,（30.25）\n合计,,,"1,170.25"\n制表：财务部,,,\n',
            "gbk",
        ),
        (
            'sep=,\nAbout,,Sale,\nid, city ,day,amount,\n007,"北京" ,"Mar 5, 2026",1.2005E+03,\n'
            "id,city,day,amount,\n012,上海,3/25/26,−30.25,\nTotal,,,1170.25,\n\nChecked by sales",
            "utf-8",
        ),
        (CLEAN.replace("amount", "amount\n,,,(USD)") + "\nSource: the shop,,,", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_table(table, text, encoding):
    assert table(text, encoding).run_query("SELECT * FROM t") == CLEAN


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("110101199003071234|11010119900307123X", "'110101199003071234' '11010119900307123X'"),
        ("+8613800138000|13800138001", "'+8613800138000' '13800138001'"),
        ("101|102|A12", "'101' '102' 'A12'"),
        ("NA|FR|-", "'NA' 'FR' '-'"),
        ("1|n/a|-|2.0", "1 NULL NULL 2"),
        ("1,200|3", "1200 3"),
        ("1.234|3", "1.234 3.0"),
        ("1.234|2,5", "1234.0 2.5"),
        ("1,23,456.5|1'000|１２", "123456.5 1000.0 12.0"),
        ("12.5%|7%", "0.125 0.07"),
        ("120,-|23,5", "120.0 23.5"),
        ("CHF 1'234.50|CHF 23.–", "1234.5 23.0"),
        ("1 234,50 zł|3 zł", "1234.5 3.0"),
        ("€1|2 Euro|3欧元", "1 2 3"),
        ("1.1万|300元", "11000 300"),
        ("New\xa0York|Jose\u0301", "'New York' 'José'"),
        ("1.2.10|1.2.11", "'1.2.10' '1.2.11'"),
        ("2026/3/5 下午2:30|5 March 2026 12:05 AM", "'2026-03-05 14:30:00' '2026-03-05 00:05:00'"),
        ("01/02/2026|13/02/2026", "'2026-02-01' '2026-02-13'"),
        ("2026年3月|2026-10", "'2026-03' '2026-10'"),
    ],
)
def test_a_column_gets_the_type_of_its_cells(table, cells, values):
    sql = table("n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells.split("|")))
    assert sql.run_query("SELECT group_concat(quote(x), ' ') v FROM t") == f"v\n{values}"


def test_a_number_is_a_date_only_under_a_date_heading(table):
    sql = table("order date,下单日期,candidate,sales to date\n46086,20260305,46086,46086")
    assert sql.run_query("SELECT * FROM t").split("\n")[1] == "2026-03-05,2026-03-05,46086,46086"


def test_numbers_that_may_be_days_are_named_and_never_used_as_dates_unread(table):
    sql = table("sold,Day,pay,views\n46086,46086,46000,46086\n46106.5,46106,52000,7\n-,,,")
    assert sql.run_query("SELECT max(day) d, sum(pay) p, sum(views) v FROM t") == (
        "d,p,v\n2026-03-25,98000,46093"
    )
    assert "46086 can stand for 2026-03-05" in sql.run_query("SELECT min(sold) FROM t")
    for wrong in ("strftime('%m', sold) FROM t", "1 FROM t WHERE \"sold\" >= '2026-03-10'"):
        with pytest.raises(ToolError, match=r"read_as\(sold, 'date'\)"):
            sql.run_query(f"SELECT {wrong}")
    found = sql.run_query("SELECT read_as(sold, 'date') d FROM t")
    assert found == "d\n2026-03-05\n2026-03-25 12:00:00\nNULL"


def test_an_unclear_encoding_is_named_wherever_the_file_is_read(table, tmp_path):
    data = "name,city\nJosé,Köln\n".encode() + b"Ren\xe9,Paris\n"  # two encodings in one file
    assert "encoding is unclear" in table(data).run_query("SELECT * FROM t")
    assert "encoding is unclear" in Files(tmp_path).read_file("t.csv")
    assert "encoding is unclear" in read(data, "t.csv").gaps


def test_utf_16_with_no_mark_is_refused_by_name(table):
    with pytest.raises(ToolError, match="no byte-order mark"):
        table("name,city\nAnn,北京", "utf-16-le").run_query("SELECT * FROM t")


def test_a_result_guard_keeps_a_sheets_values_out_of_the_prompt(table):
    model = ScriptedModel(["Done."])
    guards = [Guard(result=mask_personal_data)]
    Agent(model, tools=[table("name,phone\nAnn,13800138000")], guards=guards).run("Go.")
    assert "phone INTEGER" in model.requests[0].system
    assert "13800138000" not in model.requests[0].system


def test_the_last_rows_of_a_long_file_count_as_much_as_the_first(table):
    rows = (f'{n},"${n * 7.25:,.2f}",2026-01-01 00:00:{n % 60:02},x\n' for n in range(1, 8001))
    text = "".join(["id,amount,at,note\n", *rows, "0042,(1.5),2026-02-30 00:00:00,华东区销售额"])
    found = table(text, "gbk").run_query("SELECT min(id), sum(amount), count(at), max(note) FROM t")
    assert f"\n0042,{7.25 * 8000 * 8001 / 2 - 1.5},8000,华东区销售额\n" in found
    assert "row 8002: '2026-02-30 00:00:00'" in found


@pytest.mark.parametrize(
    ("text", "way", "value"),
    [
        ("n,x\n1,01/02/2026\n2,03/04/2026", "day first", "2026-02-01"),
        ("n,x\n1,01/02/2026\n2,13/04/2026\n3,04/13/2026", "month first", "2026-01-02"),
        ("n,x\n1,25/03/26", "year first", "2025-03-26"),
        ("n,x\n1,1.200\n2,23", "decimal comma", "1200"),
        ("n;x\n1;1.234\n2;5", "decimal comma", "1234"),
        ('n,x\n1.5,"1,2"\n2,3', "text", '"1,2"'),
    ],
)
def test_an_ambiguous_column_is_named_and_never_guessed(table, text, way, value):
    sql = table(text)
    assert "x is ambiguous" in sql.describe_table("t")
    assert "x is ambiguous" in sql.run_query("SELECT * FROM t")
    with pytest.raises(ToolError, match=f"x is ambiguous.*read_as.x, '{way}'"):
        sql.run_query("SELECT max(x) FROM t")
    assert sql.run_query(f"SELECT read_as(x, '{way}') x FROM t LIMIT 1") == f"x\n{value}"


@pytest.mark.parametrize("odd", ["about 9", "#DIV/0!", "€9"])
def test_a_cell_that_does_not_fit_is_kept_beside_its_column_and_named(table, odd):
    sql = table(f"name,x\na,$1.5\nb,{odd}\nc,$2.5")
    rows, warning = sql.run_query("SELECT avg(x) a, max(x_text) b FROM t").split("\n[")
    assert rows == f"a,b\n2.0,{odd}"
    assert f"row 3: '{odd}'" in warning
    assert "[" not in sql.run_query("SELECT name FROM t")


@pytest.mark.parametrize(
    ("rows", "kept", "warned"),
    [
        ("a,1\nb,2\n小计,3\nc,4\nSubtotal,4\nTotal,7", "a b c", False),
        ("Shell,1\nBP,2\nTotal,9", "Shell BP Total", True),
        ("a,1\nb,2\nNorth total,3\nTotal Wine,5", "a b North total Total Wine", True),
        ("a,1\nTotal Wine,5", "a Total Wine", False),
        ("a,1\nb,2\nZwischensumme,3\nc,4\nTotaal,7", "a b c", False),
        ("a,1\nb,2\nc,3", "a b c", False),
    ],
)
def test_totals_are_left_out_or_named(table, rows, kept, warned):
    found = table(f"name,x\n{rows}").run_query("SELECT group_concat(name, ' ') FROM t")
    assert found.split("\n")[1] == kept
    assert ("seem to be totals" in found) == warned


@pytest.mark.parametrize(
    ("last", "total", "warned"),
    [
        (",,3,", 3, False),
        ("Σύνολο,,3,", 3, False),
        (",Total TTC,3,", 3, False),
        ("------\n共2笔\n已支出,3元", 3, False),
        (",Tutto,3,", 6, True),
        ("2026-03-07,c,3,", 6, False),
        (",,4,", 7, False),
    ],
)
def test_a_last_row_that_adds_up_needs_no_known_label(table, last, total, warned):
    sql = table(f"day,what,x,note\n2026-03-05,a,1,ok\n2026-03-06,b,2,\n{last}")
    _, found, *warnings = sql.run_query("SELECT sum(x) FROM t").split("\n")
    assert (int(found), bool(warnings)) == (total, warned)


def test_a_unit_that_few_cells_have_is_named(table):
    assert "few cells of x say $" in table("x\n10\n20\nUSD 300").run_query("SELECT sum(x) FROM t")


def test_a_workbooks_currencies_are_not_added_together_and_its_zeros_stay(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "x"])
    for number, look in enumerate(["#,##0.00\\ [$€-407]", '0" €"', '"¥"#,##0_);("¥"#,##0)'], 2):
        book.active.cell(number, 1, number).number_format = "000"
        book.active.cell(number, 2, number + 0.125).number_format = look
    book.save(tmp_path / "t.xlsx")
    found = SQL(tmp_path / "t.xlsx").run_query("SELECT min(id), sum(x) FROM t")
    assert "\n002,5.25\n[x is NULL where it is not in €" in found


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,Ann,2.5\n2,Bo,3", "column_1,column_2,column_3", 2),
        ("Region,2024,2025\nNorth,1,2", "Region,2024,2025", 1),
        (",a,A\nx,NA,NA\ny,1,2", "column_1,a,A_2", 2),
        ("name,Q1,,Q2,\n,in,out,in,out\nAnn,1,2,3,4", "name,Q1 in,Q1 out,Q2 in,Q2 out", 1),
        ("Exported,2026-03-05\nname,order,x\nAnn,1,2", "name,order,x", 1),
        ("name,x\n,-\nAnn,1", "name,x", 1),
        ("Report,Sales\n\nname,x\nAnn,1", "name,x", 1),
        ("name,city\nAnn,Oslo\n\nBo,Lima", "name,city", 2),
        ("note\nyes; no\nmaybe\nnever", "note", 3),
    ],
)
def test_the_header_is_found(table, text, names, rows):
    header, *found = table(text).run_query("SELECT * FROM t").split("\n")
    assert (header, len(found)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "t.csv is empty"),
        (b"a,b\n1,2\n3,1,200\n4,5", "Row 3 of t.csv has more cells than the header"),
        (b'a,b\n1,"x\n2,y\n3,"z"', 'Row 2 of t.csv has a " that is never closed'),
        (b"<html><table>", "web page"),
        (bytes(range(32)) * 9, "not a CSV file"),
        (b",".join([b"a"] * 501), "limit of 500 columns"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_loaded_is_refused_with_its_cause(table, content, cause):
    with pytest.raises(ToolError, match=cause):
        table(content).run_query("SELECT * FROM t")


def test_a_misspelt_name_in_quotes_is_an_error_and_not_a_sum_of_zero(table):
    sql = table("Unit price (¥),city\n5,Oslo")
    with pytest.raises(ToolError, match=r'(?s)no such column: Unit price.*"Unit price \(¥\)"'):
        sql.run_query('SELECT sum("Unit price") FROM t')
    assert sql.run_query('SELECT "Unit price (¥)" p FROM t WHERE city = "Oslo"') == "p\n5"


def test_arithmetic_that_sqlite_would_get_wrong_is_named(table):
    sql = table("x,n,f\nmany,7,#NOT CALCULATED\n5,2,#NOT CALCULATED")
    with pytest.raises(ToolError, match="x holds text"):
        sql.run_query("SELECT sum(t.x) FROM t")
    assert sql.run_query("SELECT sum(CAST(x AS INT)) s FROM t") == "s\n5"
    assert "'#NOT CALCULATED'" in sql.run_query("SELECT sum(f) FROM t")
    assert "drops the fraction" in sql.run_query("SELECT max(n) / min(n) FROM t")
    assert sql.run_query("SELECT 1.0 * max(n) / min(n) r FROM t") == "r\n3.5"


@pytest.mark.parametrize(
    ("select", "warned"),
    [
        ("n / 2, price", True),
        ("avg(n / 2) * 0.5", True),
        ("CAST(price AS INT) / 2", True),
        ("n FROM t WHERE n / 2 > 3 UNION SELECT 0", True),
        ("price / n, n / 7, n / 2.0, 'a/b' /* or b/a */", False),
    ],
)
def test_a_division_is_named_just_when_it_drops_a_fraction(table, select, warned):
    found = table("n,price\n7,1.5").run_query(f"SELECT {select} FROM t")
    assert ("drops the fraction" in found) == warned


FIRST = "Sales\nname,x\na,1\nb,2\n"


@pytest.mark.parametrize(
    ("under", "second"),
    [
        ("\nitem,stock\nc,4", "item,stock\nc,4"),
        ("Total,3\n\nBudget\nname,x\nc,4\nTotal,4", "name,x\nc,4"),
        ("\n2027\n\nname,x\nc,4", "name,x\nc,4"),
        ("\nRegion,Q1,Q2\nc,4,5", "Region,Q1,Q2\nc,4,5"),
        ("\nname,2026,2027\nc,4,5", "name,2026,2027\nc,4,5"),
        ("\nwho,role\nAnn,boss", "who,role\nAnn,boss"),
    ],
)
def test_a_table_under_another_is_one_of_its_own(table, under, second):
    sql = table(FIRST + under)
    assert sql.run_query("SELECT sum(x) s FROM t").startswith("s\n3\n[t.csv has several tables")
    assert sql.run_query("SELECT * FROM t_2").startswith(f"{second}\n[t.csv has several tables")


@pytest.mark.parametrize(
    "text",
    [
        FIRST + "\n\nc,4",
        FIRST + "name,x\nc,4",
        FIRST + "Sales\nname,x\nc,4",
        FIRST + "\nPage 1 of 2\n\nSales\nname,x\nc,4\n\nPage 2 of 2",
        FIRST + "\nSales (continued)\nname,x\nc,4",
        FIRST + "\nSales\nname,x\nc,4",
        FIRST + ",0\n" * 2 + "z,0\n" * 20 + "\nname,x\nc,4",
        (FIRST + "name,x\nc,4").replace("\n", "\n\n"),
    ],
)
def test_pages_and_empty_rows_give_one_clean_table(table, text):
    found = table(text).run_query(
        "SELECT group_concat(name, '') n, sum(x) s FROM t WHERE x IS NOT 0"
    )
    assert found == "n,s\nabc,7"


def test_a_workbooks_second_table_may_be_narrower_and_stand_further_right(tmp_path):
    rows = [["day", "city", "n", "x"], [dt.date(2026, 3, 5), "北京", 1, 2], [], [None, "汇总表"]]
    rows += [[None, "部门", "人数"], [None, "研发", 7]]
    (tmp_path / "t.xlsx").write_bytes(workbook(Sheet1=rows))
    found = SQL(tmp_path / "t.xlsx").run_query("SELECT * FROM t, t_2")
    assert found.startswith("day,city,n,x,部门,人数\n2026-03-05,北京,1,2,研发,7\n[")


def test_what_only_may_be_a_second_table_is_kept_and_named(table):
    query = "SELECT sum(x) s FROM t"
    assert "7\n[The header comes again in row 6" in table(f"{FIRST}\nname,x\nc,4").run_query(query)
    assert "7\n[x is NULL" in table(f"{FIRST}\nd,about 9\nc,4").run_query(query)


def test_a_sheet_with_too_many_tables_says_where_reading_ended(table):
    sql = table("".join(f"Shop {number}\nname,x\na,1\nb,2\n\n" for number in range(51)))
    assert "t_50\n[t.csv has more than the limit of 50 tables, and was not read from row 251" in (
        sql.list_tables()
    )


def test_median_and_standard_deviation(table):
    sql = table("g,x\na,2\na,4\na,\na,9\nb,1")
    found = sql.run_query("SELECT median(x), round(stdev(x), 3) s FROM t GROUP BY g")
    assert found == "median(x),s\n4.0,3.606\n1.0,NULL"
    assert "take numbers" in call(sql, "run_query", sql="SELECT median(g) FROM t").output


def test_a_workbook_gives_a_table_for_each_visible_sheet(tmp_path):
    sales = [["Sales"], ["city", "day", "x", "ok"], ["北京", dt.date(2026, 3, 5), 1.234, True]]
    sales += [[None, "2026/3/6", "2,5", False], "A3:A4"]
    path = tmp_path / "shop.xlsx"
    path.write_bytes(workbook(Sheet1=sales, staff=[["n"], [1]], blank=[], hidden=[["n"], [1]]))
    hidden = "[shop.xlsx: Hidden, and so not read: sheet hidden.]"
    assert SQL(path).list_tables() == f"shop\nstaff\n{hidden}"
    assert SQL(tmp_path).list_tables() == f"shop\nshop_staff\n{hidden}"
    found = SQL(path).run_query("SELECT * FROM shop")
    assert found == "city,day,x,ok\n北京,2026-03-05,1.234,TRUE\n北京,2026-03-06,2.5,FALSE"


def test_a_folder_follows_its_files(root, outside):
    (root / "2026").mkdir()
    for name in ("a.csv", "2026/b.CSV", ".hidden.csv", "~$a.xlsx", "notes.txt"):
        (root / name).write_text("x\n1")
    (outside / "c.csv").write_text("x\n1")
    (root / "c.csv").symlink_to(outside / "c.csv")
    (root / "bad.csv").write_text("")
    sql = SQL(root)
    assert sql.list_tables() == "a\n2026_b\n[bad.csv is empty.]"
    (root / "new").write_text("x\n2")
    os.replace(root / "new", root / "a.csv")
    (root / "bad.csv").unlink()
    (root / "2026/b.CSV").unlink()
    assert sql.list_tables() == "a"
    assert sql.run_query("SELECT x FROM a") == "x\n2"
    assert call(sql, "run_query", sql="DELETE FROM a").outcome == "error"


def test_the_model_is_shown_each_columns_type_and_a_few_values(table):
    model = ScriptedModel(["Hi."])
    Agent(model, tools=[table("单位：万元\n" + CLEAN)]).run("Hello")
    for shown in ("id TEXT: '007'", "day DATE: '2026-03-05'", "amount REAL: 1200.5", "单位：万元"):
        assert shown in model.requests[0].system


def test_an_attachment_is_a_table_in_its_own_thread_alone(table):
    def ask(query, *files, thread=None):
        model = ScriptedModel([Call("run_query", {"sql": query}), "Done."])
        result = Agent(model, tools=[sql]).run(["Go.", *files], thread=thread)
        return finished(result)[-1].output, result.thread, model.requests[0]

    sql, joined = table(CLEAN), "SELECT name FROM t JOIN t_2 USING (id)"
    found, thread, request = ask(
        joined, File.from_bytes("id,name\n007,张三丰".encode("gbk"), "t.csv")
    )
    assert found == "name\n张三丰"
    assert any("t_2 (rows: 1)" in message.content for message in request.messages)
    assert "张三丰" not in request.system
    assert "no such table: t_2" in ask(joined)[0]
    assert ask(joined, File.from_bytes(b"id,name\n007,Bo", "t.csv"))[0] == "name\nBo"
    assert ask(joined, thread=thread)[0] == "name\n张三丰"
    assert ask(joined, File.from_bytes(b"id,name\n012,Cy", "t.csv"), thread=thread)[0] == "name\nCy"


def test_with_no_source_it_asks_for_an_attachment():
    assert "No spreadsheet is attached" in call(SQL(), "list_tables").output


def test_a_workbook_that_a_guard_has_masked_is_still_a_table():
    file = File.from_bytes(workbook(Sheet1=[["who", "x"], ["a|b@c.example", 1.5]]), "t.xlsx")
    model = ScriptedModel([Call("run_query", {"sql": "SELECT who, x * 2 y FROM t"}), "Done."])
    result = Agent(model, tools=[SQL()], guards=[Guard(input=mask_personal_data)]).run([file])
    header, row = finished(result)[0].output.split("\n")
    assert (header, row.endswith("],3.0"), "example" in row) == ("who,y", True, False)


def test_no_copy_of_an_attachment_stays_behind(root, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(root))
    big = File.from_bytes(b"x\n" + b"some words\n" * 20_000, "t.csv")
    fails = Call("run_query", {"sql": "SELECT y FROM t"})
    with Agent(ScriptedModel(["Seen.", fails, "Seen.", "Seen."]), tools=[SQL()]) as agent:
        agent.run([big], user="ann")
        [kept] = root.glob("thinkact-sql-*")
        shutil.copytree(kept, root / "thinkact-sql-killed")  # the same, but nobody has its lock
        agent.run([File.from_bytes(b"x\n1", "t.csv")])
        assert list(root.glob("thinkact-sql-*")) == [kept]
        agent.erase("ann")
        assert not list(root.glob("thinkact-sql-*"))

        monkeypatch.setattr("thinkact.toolsets.sql.spreadsheets._KEPT_SECONDS", 0)
        before = set(threading.enumerate())
        agent.run([big])
        for thread in set(threading.enumerate()) - before:
            if isinstance(thread, threading.Timer):
                thread.join()
        assert not list(root.glob("thinkact-sql-*"))


def test_an_attachment_joins_a_database(root):
    with closing(sqlite3.connect(root / "shop.db")) as db:
        db.executescript("CREATE TABLE prices (item, price); INSERT INTO prices VALUES ('tea', 3)")
    query = Call("run_query", {"sql": "SELECT price * n p FROM prices JOIN cart USING (item)"})
    with Agent(ScriptedModel([query, "Done."]), tools=[SQL(root / "shop.db")]) as agent:
        result = agent.run(["Go.", File.from_bytes(b"item,n\ntea,4", "cart.csv")], user="ann")
        assert finished(result)[0].output == "p\n12"
