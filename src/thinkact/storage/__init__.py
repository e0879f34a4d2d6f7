"""Database plumbing that journals and memory share."""
