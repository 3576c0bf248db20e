# @package _global_
# The untrained model of GD2PO's tool calling. The prompts come from the data, so one run serves both reward sets.
defaults:
  - tools_2obj
  - shared/base
  - _self_

experiment: base_tools
# An estimate: 597 greedy responses.
resources: {gpus: 1, cpus: 16, memory_gb: 64, hours: 1}
