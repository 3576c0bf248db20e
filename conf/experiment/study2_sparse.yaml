# @package _global_
# Correctness is sparse: only one prompt in eight is graded for it, while format varies in most groups.
defaults:
  - shared/study2
  - _self_

experiment: study2_sparse
task:
  name: sparse_sums
  objectives:
    correctness: {only: [sums, sums_test]}
    length: {options: {max_tokens: 34}}
data:
  train:
    - {path: sums, weight: 1}
    - {path: long_sums, weight: 7}
train: {steps: 40}
eval: {every: 10}
hydra:
  sweeper:
    params:
      seed: range(200,252)
