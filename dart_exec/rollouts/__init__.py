"""Interleaves a model's generation with the execution of its cells."""
