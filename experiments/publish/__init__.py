"""`samrpo publish`: what is known of a model, its card, and its upload."""
