# GRPO with no division by the standard deviation, nor by the length of a response (arXiv 2503.20783).
name: dr_grpo
