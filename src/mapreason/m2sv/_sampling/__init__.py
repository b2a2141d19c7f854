"""From OpenStreetMap extracts to a blueprint of items."""
