"""A small, fast ReAct agent engine."""
