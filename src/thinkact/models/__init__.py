"""Language models by name: hosted providers, local servers and the embedded one."""

from thinkact.models.naming import connect, resolve

__all__ = ["connect", "resolve"]
