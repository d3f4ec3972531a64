"""Puts an executor behind the protocols that trainers and assistants already speak."""
