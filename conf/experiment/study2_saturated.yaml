# @package _global_
# The default task, trained until correctness is nearer its ceiling than length is.
defaults:
  - shared/study2
  - _self_

experiment: study2_saturated
task:
  name: saturated_sums
train: {steps: 80}
eval: {every: 20}
hydra:
  sweeper:
    params:
      seed: range(200,210)
