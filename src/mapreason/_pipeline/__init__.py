"""Running a profile's notebooks, telling which are current, and reporting their results."""
