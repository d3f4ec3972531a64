"""The kernel that speaks Jupyter's protocol."""
