"""Shows what a job found."""
