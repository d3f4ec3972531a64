"""Reads files of rows and notebooks, and writes outputs that can be resumed."""
