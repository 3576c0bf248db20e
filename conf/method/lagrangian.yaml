# Each objective in method.targets is a constraint, weighted by its Lagrange multiplier (arXiv 2602.06869).
name: lagrangian
