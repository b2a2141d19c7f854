"""Question files, and the set that a run asks."""
