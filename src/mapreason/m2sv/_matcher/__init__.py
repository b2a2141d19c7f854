"""The small cross-view specialist."""
