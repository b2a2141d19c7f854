"""Verdicts on open answers, by rules, a model or people."""
