"""`react` under a grammar, which does more than keep the format: it leads a small model along."""
