"""Language models by name: hosted providers, local servers and the embedded one."""

from thinkact.core.model import (
    Completion,
    Profile,
    Reasoning,
    Request,
    Restart,
    ToolSpec,
    WireCall,
)
from thinkact.models.naming import connect, resolve

__all__ = [
    "Completion",
    "Profile",
    "Reasoning",
    "Request",
    "Restart",
    "ToolSpec",
    "WireCall",
    "connect",
    "resolve",
]
