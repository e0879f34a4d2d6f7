"""Reading the web."""

from thinkact.toolsets.web.toolset import Web

__all__ = ["Web"]
