"""Reward functions. `builtin.py` lists the built-in ones, and `reward.py` loads and calls those or a user's."""
