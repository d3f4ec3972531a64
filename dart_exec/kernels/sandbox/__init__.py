"""Decides what a kernel may reach. The guest enforces it."""
