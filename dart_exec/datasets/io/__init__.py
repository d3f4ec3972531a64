"""Reads files of rows and notebooks, and finds what their columns hold."""
