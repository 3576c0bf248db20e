# GRPO, with more weight on rewards that fall short of their method.covariances (arXiv 2602.06869).
name: ctwa
