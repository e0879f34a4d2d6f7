"""The `search_documents` tool, and the check of the answers that cite what it found."""

from __future__ import annotations

import asyncio
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import AskAgain, UsageError
from thinkact.core.events import UserMessage
from thinkact.core.messages import estimate_tokens, start_of
from thinkact.core.model import result_tokens
from thinkact.core.wording import clip, say
from thinkact.models.embeddings import open_embeddings
from thinkact.search.embedding import Embed, Embedder
from thinkact.search.vectors import Meaning
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool, tool
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.documents.citations import CheckedAnswer, CitationCheck, label, may_cite
from thinkact.toolsets.documents.library import Library
from thinkact.toolsets.documents.passages import Passage
from thinkact.toolsets.support import short_hash
from thinkact.toolsets.workspace import Workspace

_RESULTS = 5
_EMBEDDING_SECONDS = 30  # that a search waits for the vectors of new passages
_NOTE = "passage "  # and then its id
_FORMAT = 1  # of those notes


class Documents(Toolset):
    """Search the documents under `folder`, and check the citations in each answer.

    Args:
        embed: Also search by meaning, with an embedding model as for `Memory`.
        untrusted: Whether passages count as a stranger's text.
        index: The file for the index. By default it is in the user's data folder.
    """

    rewrites_from = "[【［(（`"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        embed: Embed | None = None,
        untrusted: bool = True,
        index: str | os.PathLike[str] | None = None,
    ) -> None:
        if not os.path.isdir(os.path.expanduser(folder)):
            raise UsageError(f"{folder} is not a folder. Give the folder that holds the documents.")
        workspace = Workspace(folder)
        indexes = platformdirs.user_data_path("thinkact", appauthor=False) / "documents"
        index = index or indexes / f"{short_hash(str(workspace.root))}.db"
        self._library = Library(workspace, Path(index))
        self._embedder = None if embed is None else Embedder(embed, open_embeddings)
        self._embedded = -1  # the library's count of changes, when it was last embedded
        self._untrusted = untrusted

    def tools(self) -> Sequence[Tool]:
        tools = super().tools()
        for found in tools:
            found.contained = found.contained or found.name == "search_documents"
            found.untrusted = found.untrusted or (
                self._untrusted and found.name == "search_documents"
            )
        return tools

    @tool(read_only=True)
    async def search_documents(self, query: str, *, context: Context[Any] | None = None) -> str:
        """Search the documents. Do so before you answer anything that they may cover."""
        context = context or Context(None)
        library, language = self._library, context.language
        await in_new_thread(library.keep_up)
        meaning = await self._meaning(query)
        found, problems = await in_new_thread(
            lambda: (library.search(query, _RESULTS, meaning), library.problems())
        )
        unread = clip(", ".join(problems), 120)
        notes = [say(language, "documents.unread", files=unread)] if problems else []
        notes.append(say(language, "documents.cite" if found else "documents.none"))
        # Passages are left out whole, as the engine would hide the middle of a longer result.
        room = result_tokens(context.profile) - estimate_tokens("".join(notes)) - 10
        shown: list[str] = []
        for passage in found:
            entry = f"{label(*passage[:2], language)}\n{passage.text}"
            if shown and estimate_tokens(entry) + 4 > room:
                break
            # The thread keeps, and a quotation must match, what the guards let the model see.
            seen = passage._replace(text=await context.guarded(passage.text, "result"))
            shown.append(f"[{_keep(seen, context)}] {start_of(entry, max(room - 4, 50))}")
            room -= estimate_tokens(entry) + 4
        return "\n\n".join([*shown, *notes])

    async def on_answer(self, answer: str, context: Context[Any]) -> str | None:
        if context.thread and may_cite(answer):
            await context.thread.aload()
        text, problems = check_citations(answer, context)
        if problems and context.may_ask_again:
            raise AskAgain(" ".join([*problems[:5], say(context.language, "documents.again")]))
        return None if text == answer else text

    async def arefresh(self) -> dict[str, str]:
        """Index all that has changed, now. Returns what is wrong with each file not wholly read."""
        await in_new_thread(lambda: self._library.update(retry=True))
        if self._embedder:
            await self._embedder.prepare(self._library, hurry=False)
        return await in_new_thread(self._library.problems)

    def refresh(self) -> dict[str, str]:
        """`arefresh`, for code that has no event loop."""

        async def refresh() -> dict[str, str]:
            try:
                return await self.arefresh()
            finally:
                await self.aclose()

        return asyncio.run(refresh())

    async def aclose(self) -> None:
        if self._embedder:
            await self._embedder.aclose()
        await in_new_thread(self._library.close)

    async def _meaning(self, query: str) -> Meaning | None:
        """The query's vector, once new passages have theirs. Each later search adds a few more."""
        if not self._embedder:
            return None
        if self._embedded != self._library.changes:
            self._embedded = self._library.changes
            with suppress(TimeoutError):
                async with asyncio.timeout(_EMBEDDING_SECONDS):
                    await self._embedder.prepare(self._library, hurry=False)
        return await self._embedder.prepare(self._library, query, hurry=True)


def check_citations(text: str, context: Context[Any]) -> CheckedAnswer:
    """Check an answer or a report against what the thread has retrieved."""
    if not may_cite(text):
        return CheckedAnswer(text, [])
    retrieved = {
        name.removeprefix(_NOTE): Passage(*note["passage"])
        for name, note in context.notes.items()
        if name.startswith(_NOTE) and note["v"] == _FORMAT
    }
    events = context.thread.events if context.thread else ()
    asked = " ".join(event.text for event in events if isinstance(event, UserMessage))
    elsewhere = partial(_read_elsewhere, context)
    return CitationCheck(retrieved, elsewhere, asked, context.language).check(text)


def _keep(passage: Passage, context: Context[Any]) -> str:
    """Note in the thread that the passage was retrieved, and return its id there.

    The id comes from the passage and not from a count, so searches side by side need not agree on
    who goes first, and a model cannot hit on one by guessing.
    """
    note = {"v": _FORMAT, "passage": list(passage)}
    number = zlib.crc32("\0".join(passage).encode())
    while (
        known := context.notes.get(name := f"{_NOTE}d{10000 + number % 90000}")
    ) and known != note:
        number += 1
    if not known:
        context.notes[name] = note
    return name.removeprefix(_NOTE)


def _read_elsewhere(context: Context[Any], name: str, page: int | None) -> list[str]:
    """The attachments and other tools' results that gave the model this file, and this page."""
    files = context.thread.files if context.thread else ()
    texts = [file.text or "" for file in files if name in file.name]
    texts += [
        message.content
        for message in context.transcript
        if (call := message.call)
        and call.name not in ("search_documents", "write_report")
        and not message.failed
        if name in message.content or name in str(call.arguments)
    ]
    return [text for text in texts if page is None or re.search(rf"\[(page|slide) {page}\]", text)]
