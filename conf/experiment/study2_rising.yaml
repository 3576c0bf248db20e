# @package _global_
# As in the SA-MRPO paper: correctness ends far from its ceiling and still rising, and the other rewards are near theirs.
defaults:
  - shared/study2
  - _self_

experiment: study2_rising
task:
  name: rising_sums
  objectives:
    length: {options: {max_tokens: 28}}
train: {steps: 20}
optim: {lr: 2.5e-5}
eval: {every: 5}
hydra:
  sweeper:
    params:
      seed: range(200,210)
