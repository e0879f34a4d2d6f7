"""Long-term memory: what each user and the agent said and did, across threads."""

from thinkact.memory.entry import Entry, Stats
from thinkact.memory.memory import Memory

__all__ = ["Entry", "Memory", "Stats"]
