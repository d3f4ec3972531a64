"""Users' own tasks, as `solve` and the trainers' adapters both take them."""
