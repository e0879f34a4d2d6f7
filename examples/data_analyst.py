"""From read-only SQL to a written report. The sales figures are made up."""

import sqlite3
from contextlib import closing
from pathlib import Path

from thinkact import Agent
from thinkact.toolsets import SQL

with closing(sqlite3.connect("example-sales.db")) as db:
    db.executescript("""
        DROP TABLE IF EXISTS sales;
        CREATE TABLE sales (month TEXT, region TEXT, revenue INTEGER);
        INSERT INTO sales VALUES
            ('2026-09', 'North', 1200), ('2026-10', 'North', 1500), ('2026-11', 'North', 1900),
            ('2026-09', 'South', 2100), ('2026-10', 'South', 1700), ('2026-11', 'South', 1300);
    """)

agent = Agent(
    tools=[SQL("example-sales.db")],
    instructions="You are a data analyst. Query the database, and report only figures from it.",
    ask_user=False,
)
for event in agent.stream("Write a short report on the total revenue of each region."):
    if event.type == "call_finished":
        print(f"{event.call}\n{event.output}\n")
    elif event.type == "done":
        Path("report.md").write_text(event.result.answer, encoding="utf-8")
        print(f"report.md:\n{event.result.answer}")
