"""How Python code becomes something that a model can call."""
