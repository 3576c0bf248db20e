"""`samrpo audit`: what each reward would teach the starting model, from a few sampled groups and some cheats."""
