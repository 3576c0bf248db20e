# @package _global_
# What the second study's four regimes share: see results/study2/README.md.
train:
  max_response_tokens: 48
  save_every: null
  keep_optimizer: false
method: # For lagrangian and ctwa, as in their authors' scripts.
  targets: {length: 0.9, format: 0.9}
  covariances: {correctness: 0.15, length: 0.08, format: 0.08}
  ceilings: {correctness: 1, length: 0.95, format: 0.95}
