"""Compares our runs with the papers' tables and claims."""
