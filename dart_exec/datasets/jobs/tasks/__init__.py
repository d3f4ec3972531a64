"""What `solve` asks of a model and how it is marked: maths, or a task of the user's."""
