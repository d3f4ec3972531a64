"""How a model's calls are read, and how calls and results are written. No I/O."""
