"""What each notebook was made from, and whether it is still current."""
