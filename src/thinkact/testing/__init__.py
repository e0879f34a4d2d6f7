"""For testing your own agents and journals, with no network."""

from thinkact.testing.conformance import JournalConformance
from thinkact.testing.scripted import ScriptedModel

__all__ = ["JournalConformance", "ScriptedModel"]
