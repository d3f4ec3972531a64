"""The models that a rollout can sample from."""
