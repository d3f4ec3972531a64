"""Hypothesis, seeded and quick: the same examples on every run, and no files left behind."""

from hypothesis import settings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
