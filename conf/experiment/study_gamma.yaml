# @package _global_
# The study's gamma grid. Gamma 0 is GDPO exactly.
defaults:
  - shared/study
  - _self_

experiment: study_gamma
hydra:
  sweeper:
    params:
      method: sa_mrpo
      gamma: 0.25,0.5,0.75,1
