"""A kernel's processes seen from outside: their pipes, limits and fork server."""
