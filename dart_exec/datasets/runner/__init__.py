"""Takes rows through a job, on this machine or on a cluster."""
