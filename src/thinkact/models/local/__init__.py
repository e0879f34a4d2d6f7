"""The embedded model: llama.cpp's server in this process, on weights fetched once."""

from thinkact.models.local.model import LocalModel

__all__ = ["LocalModel"]
