"""A Chat Completions request. Sampling settings are the agent's own, and are ignored."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from thinkact import Tool, UsageError
from thinkact.core.messages import Json


class _Name(BaseModel):
    name: str


class _Function(_Name):
    description: str | None = None
    parameters: Json | None = None


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Choice(BaseModel):
    function: _Name


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class Completion(BaseModel):
    messages: list[Json] = Field(min_length=1, max_length=10_000)
    tools: list[_Tool] | None = Field(None, max_length=512)
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    conversation_id: str | None = Field(None, alias="conversationId")

    def offered(self) -> list[Tool]:
        functions = [tool.function for tool in self.tools or ()]
        if isinstance(self.tool_choice, _Choice):
            name = self.tool_choice.function.name
            if not (functions := [function for function in functions if function.name == name]):
                raise UsageError(f"`tool_choice` names {name!r:.80}, which is not in `tools`.")
        if self.tool_choice == "none":
            return []
        return [Tool(f.name, f.description or "", f.parameters or {}) for f in functions]

    def demand(self) -> str:
        """A call can be asked for but not forced, since the model may have no means of that."""
        names = ", ".join(tool.name for tool in self.offered())
        if self.tool_choice in (None, "auto") or not names:
            return ""
        return f"Do not answer yet. You must call one of these tools: {names}."
