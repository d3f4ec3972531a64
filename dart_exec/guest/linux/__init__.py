"""System calls: confinement and snapshots."""
