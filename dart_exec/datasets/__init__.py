"""Runs, verifies and solves whole files of rows."""
