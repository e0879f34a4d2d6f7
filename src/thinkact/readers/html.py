"""The text of a web page, as Markdown."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from thinkact.core.decoding import decode

_UNSEEN = ["title", "script", "style", "template", "svg"]


def text(data: bytes) -> str:
    """A saved page under its title."""
    title, body = to_markdown(_decoded(data))
    return f"Title: {title}\n\n{body}".strip() if title else body


def to_markdown(html: str, url: str = "") -> tuple[str, str]:
    """A page's title and text, either of which may be empty. Links are made whole with `url`."""
    soup = BeautifulSoup(html.replace("\r\n", "\n"), "html.parser")
    title = soup.title.get_text(strip=True) if soup.title else ""
    for tag in soup.find_all(_UNSEEN):
        tag.extract()
    for tag in soup.find_all(["base", "a", "img"]):
        key = "src" if tag.name == "img" else "href"
        link = str(tag.attrs.pop(key, ""))
        with suppress(ValueError):
            if link and not link.startswith(("data:", "javascript:", "#")):
                tag[key] = urljoin(url, link)
                url = str(tag[key]) if tag.name == "base" else url
        if tag.name == "img" and not tag.get("alt"):  # says nothing to a reader of text
            tag.extract()
    converter = MarkdownConverter(
        heading_style="atx",
        escape_underscores=False,
        escape_asterisks=False,
        table_infer_header=True,
    )
    try:
        return title, converter.convert_soup(soup).strip()
    except RecursionError:  # hundreds of tags that are never closed
        return title, soup.get_text("\n", strip=True)


def _decoded(data: bytes) -> str:
    """Unicode is read as such whatever the page declares, which is often left from an old copy."""
    guessed, encoding = decode(data)
    declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    is_unicode = encoding.startswith("utf") and "\ufffd" not in guessed
    # UTF-8 and Latin-1 are what templates declare, so they say little.
    if declared and not is_unicode and not re.match(r"utf|iso.?8859.1$|latin.?1$", declared):
        with suppress(LookupError, ValueError):  # as in browsers, GB2312 stands for the larger set
            return data.decode("gb18030" if declared.startswith("gb") else declared)
    return guessed
