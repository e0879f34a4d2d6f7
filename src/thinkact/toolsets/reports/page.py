"""A report's Markdown as a tree, and as one HTML file that loads and runs nothing."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from html import escape
from typing import Any
from urllib.parse import quote, unquote

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from thinkact.core.files import File
from thinkact.toolsets.reports.exports import as_text
from thinkact.toolsets.sql.database import QueryResult, is_number

Placed = File | QueryResult
"""What stands where the Markdown has an image: a picture or a table."""

_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PAGE = """<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 16px/1.65 system-ui, sans-serif; color: #1f2328; background: white; }}
body {{ max-width: 52rem; margin: 2.5rem auto; padding: 0 1rem; overflow-wrap: break-word; }}
h1, h2, h3 {{ line-height: 1.3; }}
img {{ max-width: 100%; }}
table {{ border-collapse: collapse; margin: 1rem 0; display: block; overflow-x: auto; }}
th, td {{ border-bottom: 1px solid #d8dee4; padding: .3rem .9rem; text-align: left; }}
th, pre {{ background: #f3f5f7; }}
pre {{ padding: .8rem; white-space: pre-wrap; }}
blockquote {{ margin-left: 0; padding-left: 1rem; border-left: 3px solid #d8dee4; }}
.right {{ text-align: right; font-variant-numeric: tabular-nums; }}
</style>
{body}
</html>
"""


def parsed(title: str, markdown: str, charts: Sequence[str]) -> SyntaxTreeNode:
    """The report, under its title and with `charts` at its end. HTML in it is only text."""
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    tokens = parser.parse(markdown)
    if title.strip() and not (tokens and tokens[0].tag == "h1"):
        literal = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(title.split()))
        tokens = parser.parse(f"# {literal}") + tokens
    return SyntaxTreeNode(tokens + parser.parse("\n\n".join(f"![]({quote(c)})" for c in charts)))


def placed_names(tree: SyntaxTreeNode) -> list[str]:
    return [name_of(node) for node in tree.walk() if node.type == "image"]


def name_of(image: SyntaxTreeNode) -> str:
    return unquote(str(image.attrs["src"]))


def address_of(link: SyntaxTreeNode) -> str:
    """Where a link leads, or "" if that is not a web page or a mailbox."""
    address = str(link.attrs["href"])
    return address if re.match(r"(?i)https?://|mailto:", address) else ""


def is_right(cell: SyntaxTreeNode) -> bool:
    return "right" in str(cell.attrs.get("style"))


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def table_cells(result: QueryResult) -> list[list[tuple[str, bool]]]:
    """The header and the rows: each cell's text, and whether it is set to the right."""
    columns = []
    for name, *values in zip(result.columns, *result.rows, strict=True):
        numbers = list(filter(is_number, values))
        # A column of integers may hold years or ids, so it gets no commas.
        is_whole = all(type(n) is not float and not _scale(n) for n in numbers)
        form = "f" if is_whole else f",.{_places(numbers)}f"
        texts = (format(Decimal(str(v)), form) if is_number(v) else as_text(v) for v in values)
        columns.append([(printable(text), bool(numbers)) for text in (name, *texts)])
    return list(map(list, zip(*columns, strict=True)))


def _scale(number: Any) -> int:
    """The decimal places that the database gave a number, such as 2 for 5.00."""
    return max(-int(number.as_tuple().exponent), 0) if isinstance(number, Decimal) else 0


def _places(numbers: Sequence[Any]) -> int:
    """The decimal places of a column: all that it has, unless it goes on, as an average does."""
    sizes = [abs(float(number)) for number in numbers]
    for places in range(min(max(map(_scale, numbers)), 2), 9):
        if all(math.isclose(round(size, places), size, rel_tol=1e-13) for size in sizes):
            return places
    return min(max(2, 2 - math.floor(math.log10(min(filter(None, sizes))))), 12)


def as_html(title: str, tree: SyntaxTreeNode, placed: Mapping[str, Placed], language: str) -> str:
    body = printable(_html(tree, placed))
    return _PAGE.format(language=language, title=escape(printable(title)), body=body)


def _html(node: SyntaxTreeNode, placed: Mapping[str, Placed]) -> str:
    if node.type == "image":
        return _placed(placed[name_of(node)], node.content)
    if node.type in ("softbreak", "hardbreak", "hr"):  # models end a line where they mean to
        return f"<{node.tag}>"
    if node.type in ("fence", "code_block"):
        return f"<pre>{escape(node.content)}</pre>\n"
    inner = "".join(_html(child, placed) for child in node.children)
    if node.is_root or node.hidden or node.type == "inline":
        return inner
    if node.type == "link":
        address = escape(address_of(node))
        return f'<a href="{address}" rel="noreferrer">{inner}</a>' if address else inner
    if not node.children:
        inner = escape(node.content)
    more = ' class="right"' if is_right(node) else ""
    if "start" in node.attrs:
        more = f' start="{int(node.attrs["start"])}"'
    tag = "div" if node.tag == "p" and "<table>" in inner else node.tag  # no paragraph holds one
    return f"<{tag}{more}>{inner}</{tag}>" + "\n" * node.block if tag else inner


def _placed(thing: Placed, caption: str) -> str:
    if isinstance(thing, File):
        source = f"data:{thing.media_type};base64,{base64.b64encode(thing.read()).decode()}"
        return f'<img src="{source}" alt="{escape(caption or thing.name)}">'
    rows = []
    for number, row in enumerate(table_cells(thing)):
        tag, kinds = "td" if number else "th", ("", ' class="right"')
        rows.append("".join(f"<{tag}{kinds[right]}>{escape(text)}</{tag}>" for text, right in row))
    return "<table>" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"
