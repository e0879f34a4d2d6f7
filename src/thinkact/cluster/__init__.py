"""Turns on many machines: a `Client` submits them through Temporal, and `work` runs them."""

from thinkact.core.errors import needs_extra

with needs_extra("temporal", "Temporal"):
    from thinkact.cluster.client import Client
    from thinkact.cluster.worker import work

__all__ = ["Client", "work"]
