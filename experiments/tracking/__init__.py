"""Copies of runs in Weights & Biases."""
