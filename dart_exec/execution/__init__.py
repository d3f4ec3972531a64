"""Executors and their sessions. No layer above this one sees a kernel."""
