# @package _global_
# The study's control: does adapting the weights matter, or only their average?
defaults:
  - shared/study
  - _self_

experiment: study_control
hydra:
  sweeper:
    params:
      method: gdpo_matched
      gamma: 0.5,1
