"""The real models that tests run on."""

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""Enough for plumbing. As a model string: f"local:{TINY}"."""

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
"""The default model, from its publisher's safetensors, so that every machine tests one file."""
