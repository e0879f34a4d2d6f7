"""Test your own agent: run cases against it, or replay a stored thread."""

from thinkact.evals.asserting import acheck, check
from thinkact.evals.checks import CaseRun
from thinkact.evals.loading import read_cases
from thinkact.evals.replaying import areplay, replay

__all__ = ["CaseRun", "acheck", "areplay", "check", "read_cases", "replay"]
