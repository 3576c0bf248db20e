# @package _global_
# The study's pretrained model: see results/study/README.md.
defaults:
  - smollm
  - _self_

experiment: study_smollm
cluster:
  threads: 1
hydra:
  sweeper:
    params:
      seed: range(3)
      method: grpo,gdpo,sa_mrpo,gd2po_snr
