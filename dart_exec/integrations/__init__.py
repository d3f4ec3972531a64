"""Adapters for trainers and agent frameworks. Each imports its framework only when it is used."""
