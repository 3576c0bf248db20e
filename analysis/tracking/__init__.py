"""The Weights & Biases client, and the report that is saved there."""
