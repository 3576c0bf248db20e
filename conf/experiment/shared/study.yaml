# @package _global_
# The study's runs of the embedded model, in its two regimes: see results/study/README.md.
train:
  steps: 80
  max_response_tokens: 48 # Room for the longest worked sum before DAPO's penalty starts.
  save_every: 40
hydra:
  sweeper:
    params:
      seed: range(10)
      task: long_sums,sums
