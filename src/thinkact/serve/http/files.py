"""The web page's files."""

from __future__ import annotations

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

PAGE = Path(__file__).parent.parent / "page"

# Named here, since the system's own table often has scripts wrong on Windows.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".json": "application/json",
}


def page_routes() -> list[Route]:
    files = [path for path in PAGE.rglob("*") if path.suffix in _TYPES]
    return [
        _route("/", PAGE / "index.html"),
        *(_route(f"/{path.relative_to(PAGE).as_posix()}", path) for path in files),
    ]


def _route(url: str, path: Path) -> Route:
    async def file(request: Request) -> Response:
        return FileResponse(path, media_type=_TYPES[path.suffix])

    return Route(url, file)
