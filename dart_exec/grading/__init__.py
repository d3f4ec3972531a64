"""Takes answers out of text, and decides whether two answers are equal."""
