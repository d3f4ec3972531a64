"""Runs Python cells and scripts as a notebook or the interpreter would."""
