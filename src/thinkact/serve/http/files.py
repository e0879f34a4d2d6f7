"""Files in requests, their addresses, and the reply that sends one."""

from __future__ import annotations

import base64
import mimetypes
import re
from urllib.parse import quote, unquote_to_bytes, urlencode

from starlette.requests import Request
from starlette.responses import Response

from thinkact import File, UsageError
from thinkact.core.messages import Json
from thinkact.core.public_json import to_json
from thinkact.serve.access import Conversation
from thinkact.serve.errors import bad_request
from thinkact.serve.http.signing import LinkSigner


def uploaded(name: str, data: str, media_type: str = "") -> File:
    """A file from base64, or from a `data:` URL. With no name, its type gives it one."""
    kind = media_type or re.split("[;,]", data[:200].removeprefix("data:"))[0]
    name = name or f"file{mimetypes.guess_extension(kind) or ''}"
    try:
        return File.from_bytes(_bytes_of(data), name)
    except UsageError as error:
        raise bad_request(str(error)) from None
    except ValueError:
        raise bad_request(f"Send the file {name!r:.80} itself, as base64.") from None


def _bytes_of(data: str) -> bytes:
    if data[:5].lower() == "data:":
        header, comma, data = data.partition(",")
        if not comma:
            raise ValueError("a data URL has a comma before its content")
        if not header.lower().endswith(";base64"):
            return unquote_to_bytes(data)
    return base64.b64decode("".join(data.split()), validate=True)


def download(file: File, content: bytes) -> Response:
    """A picture is shown in place. Any other file is only saved, as it could hold a script."""
    plain = re.sub(r"[^\w .-]", "_", file.name, flags=re.ASCII)
    names = f"filename=\"{plain}\"; filename*=UTF-8''{quote(file.name, safe='')}"
    how, kind = (
        ("inline", file.media_type)
        if file.is_picture
        else ("attachment", "application/octet-stream")
    )
    return Response(content, headers={"Content-Disposition": f"{how}; {names}"}, media_type=kind)


class FileLinks:
    """Says where a conversation's files are, to a client that does not know this server's API."""

    @classmethod
    async def of(cls, request: Request) -> FileLinks:
        """Links are signed, unless the server is open or the user has signed in by a cookie."""
        by_cookie = "cookie" in request.headers and "authorization" not in request.headers
        if signer := None if by_cookie else request.app.state.signer:
            await signer.load()
        return cls(request, signer)

    def __init__(self, request: Request, signer: LinkSigner | None) -> None:
        self._signer = signer
        link, url = request.app.state.link, request.url
        own = f"{url.scheme}://{url.netloc}{quote(request.scope.get('root_path', ''))}"
        self._base = link.rstrip("/") if isinstance(link, str) else own

    def url(self, conversation: Conversation, file: File) -> str:
        query = {"name": file.name} | ({"user": conversation.user} if conversation.user else {})
        if self._signer:
            query = self._signer.signed(conversation.id, file.digest, query)
        path = f"threads/{quote(conversation.id, safe='')}/files/{file.digest}"
        return f"{self._base}/{path}?{urlencode(query)}"

    def as_json(self, conversation: Conversation, files: list[File]) -> list[Json]:
        return [to_json(file) | {"url": self.url(conversation, file)} for file in files]

    def as_markdown(self, conversation: Conversation, files: list[File]) -> str:
        return "\n".join(f"- [{_escaped(f.name)}]({self.url(conversation, f)})" for f in files)


def without_links(text: str) -> str:
    """An answer that a client has sent back, less the links that were added to it."""
    return re.sub(r"(^|\n+)- \[[^\n]{1,400}\]\(\S+/files/[0-9a-f]{64}\?\S+\)", "", text)


def _escaped(name: str) -> str:
    return re.sub(r"[][\\`*_<>&~$]", r"\\\g<0>", name)
