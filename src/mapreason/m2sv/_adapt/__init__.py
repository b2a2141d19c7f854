"""Traces, training items and the adapted models of Table 2."""
