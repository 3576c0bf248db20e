# @package _global_
# The 3B base column of Tables 1 and 4. Our assumption: the two-objective prompt, which asks for a boxed answer.
defaults:
  - math_2obj_3b
  - shared/base
  - _self_

experiment: base_math_3b
# An estimate: 24,000 responses, with room for the weights in float32 beside vLLM.
resources: {gpus: 2, cpus: 24, memory_gb: 96, hours: 2}
