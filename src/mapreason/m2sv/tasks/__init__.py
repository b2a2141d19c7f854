"""What m2sv asks: its arrows, probes, the ladder of skills, and finding the camera."""
