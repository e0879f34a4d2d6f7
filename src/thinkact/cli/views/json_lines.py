"""`--json`: every event on a line of stdout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from thinkact.cli.text import write_json
from thinkact.cli.views.plain import View

if TYPE_CHECKING:
    from thinkact import Event, Result


class JsonView(View):
    def event(self, event: Event) -> None:
        from thinkact.core.public_json import event_json

        write_json(event_json(event), self._out)

    def result(self, result: Result[Any], seconds: float) -> None:
        from thinkact.events import Done

        self.event(Done(result, result.thread.id))
