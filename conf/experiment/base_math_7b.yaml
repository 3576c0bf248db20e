# @package _global_
# The 7B base column of Table 1. Our assumption: the two-objective prompt, as at 3B.
defaults:
  - math_2obj_7b
  - shared/base
  - _self_

experiment: base_math_7b
# An estimate: 24,000 responses, with room for the weights in float32 beside vLLM.
resources: {gpus: 2, cpus: 24, memory_gb: 128, hours: 3}
