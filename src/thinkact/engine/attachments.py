"""Reading a file that enters a thread, for the text that the model is given."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Iterable
from pathlib import PurePath

from thinkact.core.errors import UsageError
from thinkact.core.files import MAX_NAME, File
from thinkact.core.messages import Image

_PICTURE = re.compile(
    rb"(?s)(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)"
)
MAX_FILES = 20
MAX_TEXT = 1_000_000
"""Characters of a file's text that are kept with its event. A tool can open the whole file."""


def picture_of(file: File) -> Image:
    """The file as a picture. Its bytes say of what kind, since providers refuse a wrong one."""
    data = file.read()
    if not (start := _PICTURE.match(data)):
        raise UsageError(f"{file.name} is damaged, or is not a PNG, JPEG, GIF or WebP picture.")
    return Image.from_bytes(data, f"image/{start.lastgroup}")


def told_apart(files: Iterable[File]) -> list[File]:
    """The files of one message. A name that is taken gets a number, or one would hide the other."""
    named: dict[str, File] = {}
    for file in files:
        name, path, number = file.name, PurePath(file.name), 1
        while name in named and named[name].digest != file.digest:
            ending = f" ({(number := number + 1)}){path.suffix[:20]}"
            name = path.stem[: MAX_NAME - len(ending)] + ending
        named[name] = File.from_bytes(file.read(), name, text=file.text) if number > 1 else file
    return list(named.values())


async def with_text(file: File) -> File:
    """The file with all its text or, if it cannot be read, with the reason."""
    if file.text is not None or file.is_picture:
        return file
    from thinkact.readers import UnreadableFile, aread  # most runs meet no file

    try:
        text = (await aread(await asyncio.to_thread(file.read), file.name)).text
    except UnreadableFile as error:
        text = f"[{error}]"
        if isinstance(error.__cause__, UsageError):  # a missing extra, which no model can install
            logging.getLogger("thinkact").warning("%s", error)
    return file.with_text(text)


def shortened(file: File) -> File:
    """The file with as much text as an event keeps. Guards must have seen the whole."""
    if file.text and (more := len(file.text) - MAX_TEXT) > 0:
        return file.with_text(f"{file.text[:MAX_TEXT]}\n[The file has {more:,} more characters]")
    return file
