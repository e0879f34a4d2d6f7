"""The `Agent`: its settings, and the four ways to run it."""
