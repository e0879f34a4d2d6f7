"""The tools of a Model Context Protocol server."""

from thinkact.toolsets.mcp.toolset import MCP

__all__ = ["MCP"]
