"""An agent as a service: its own API, OpenAI's, AG-UI, MCP and a web page."""

from thinkact.core.errors import needs_extra

with needs_extra("serve", "Serving an agent"):
    from thinkact.serve.app import create_app

__all__ = ["create_app"]
