# @package _global_
# The study's runs of the embedded model, in its two regimes: see docs/study.md.
train:
  steps: 80
  save_every: 40
hydra:
  sweeper:
    params:
      seed: range(10)
      task: long_sums,sums
