# GRPO with weights that follow the objectives' gradients (arXiv 2509.11452). Local backend only.
name: drw
