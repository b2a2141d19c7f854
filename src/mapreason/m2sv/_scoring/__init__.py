"""Asking models and people, and scoring their letters."""
