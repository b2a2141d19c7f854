"""Showing large maps to models, and taking in answers made elsewhere."""
