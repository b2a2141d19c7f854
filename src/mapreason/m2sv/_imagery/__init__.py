"""Where an item's map and street view come from."""
