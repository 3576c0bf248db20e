# @package _global_
# The rewards conflict: for four or five digits, the steps that make an answer right also break the length budget.
defaults:
  - shared/study2
  - _self_

experiment: study2_conflict
task:
  name: conflict_sums
  objectives:
    length: {options: {max_tokens: 20}}
train: {steps: 40}
eval: {every: 10}
hydra:
  sweeper:
    params:
      seed: range(200,215)
