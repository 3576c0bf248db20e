# @package _global_
# The second study's pretrained model, stopped while correctness is still rising: see results/study2/README.md.
defaults:
  - smollm
  - _self_

experiment: study2_smollm
task:
  name: rising_problems
train: {steps: 4, save_every: null, keep_optimizer: false}
eval: {temperature: 0, samples: 1}
cluster:
  threads: 1
hydra:
  sweeper:
    params:
      seed: range(200,227)
      method: gdpo,sa_mrpo
