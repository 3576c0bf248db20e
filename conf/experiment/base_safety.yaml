# @package _global_
# The untrained model of GD2PO's helpfulness and safety experiment. Win rates are counted against it.
defaults:
  - safety
  - shared/base
  - _self_

experiment: base_safety
# An estimate: 17,000 greedy responses on two GPUs, and a GPU for each reward model.
resources: {gpus: 4, cpus: 32, memory_gb: 192, hours: 2}
