# @package _global_
# The study's other methods, at their defaults.
defaults:
  - shared/study
  - _self_

experiment: study_methods
hydra:
  sweeper:
    params:
      method: grpo,gdpo,gd2po_hard,gd2po_snr,dvao,saw,sa_gd2po,sa_guarded,drw,pcgrad,dapo
