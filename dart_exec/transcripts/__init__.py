"""Finds cells and output blocks in text. No I/O."""
