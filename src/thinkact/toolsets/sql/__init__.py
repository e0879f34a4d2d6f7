"""Read-only tools for a database."""

from thinkact.toolsets.sql.toolset import SQL

__all__ = ["SQL"]
