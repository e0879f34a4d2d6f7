"""The embedded model: llama.cpp's server in a child process, on weights fetched once."""

from thinkact.models.local.model import LocalModel

__all__ = ["LocalModel"]
