"""Text files, threads and optional imports. It knows nothing of cells."""
