"""An extract's ground, roads, buildings and trees, in metres."""
