# GRPO with a higher upper clip, a mean over tokens, resampling and an overlong penalty (arXiv 2503.14476).
name: dapo
