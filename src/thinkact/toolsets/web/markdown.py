"""From a page's bytes to Markdown."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import urljoin

from thinkact.core.errors import ToolError, needs_extra
from thinkact.toolsets.web.fetching import Page

with needs_extra("web", "The Web toolset"):
    from bs4 import BeautifulSoup, UnicodeDammit
    from bs4.dammit import EncodingDetector
    from markdownify import MarkdownConverter

_HTML = ("text/html", "application/xhtml+xml", "")
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript|yaml|x-ndjson)")
_UNSEEN = ["title", "script", "style", "template", "svg", "nav"]
# Browsers read these labels as the larger encoding, and pages rely on that.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "iso-8859-1": "cp1252"}


def as_markdown(page: Page) -> str:
    html = page.media_type in _HTML
    if not (html or _TEXT.fullmatch(page.media_type)):
        raise ToolError(f"That is {page.media_type}, and only pages and text can be read.")
    text = _decode(page, html)
    if not html:
        return text
    soup = BeautifulSoup(text, "html.parser")
    title = soup.title.get_text(strip=True) if soup.title else ""
    for tag in soup.find_all(_UNSEEN):
        tag.extract()
    base = page.url
    for tag in soup.find_all(["base", "a", "img"]):
        key = "src" if tag.name == "img" else "href"
        link = str(tag.attrs.pop(key, ""))
        with suppress(ValueError):
            if link and not link.startswith(("data:", "javascript:", "#")):
                tag[key] = urljoin(base, link)
                base = str(tag[key]) if tag.name == "base" else base
        if tag.name == "img" and not tag.get("alt"):  # says nothing to a reader of text
            tag.extract()
    converter = MarkdownConverter(
        heading_style="atx", escape_underscores=False, escape_asterisks=False
    )
    try:
        body = converter.convert_soup(soup).strip()
    except RecursionError:  # hundreds of tags that are never closed
        body = soup.get_text("\n", strip=True)
    body = body or "[The page has no text. It may need JavaScript.]"
    return f"Title: {title}\n\n{body}" if title else body


def _decode(page: Page, html: bool) -> str:
    body, marked = EncodingDetector.strip_byte_order_mark(page.body)
    label = marked or page.charset or EncodingDetector.find_declared_encoding(body, html) or ""
    try:
        return body.decode(_SUPERSETS.get(label.lower(), label), "replace")
    except LookupError:
        return UnicodeDammit(body, ["utf-8", "gb18030"]).unicode_markup or ""
