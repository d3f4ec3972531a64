"""What each command does with one row."""
