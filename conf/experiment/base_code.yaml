# @package _global_
# The base column of Table 3.
defaults:
  - code
  - shared/base
  - _self_

experiment: base_code
# An estimate: 16,000 programs, which take longer to test than to generate.
resources: {gpus: 2, cpus: 32, memory_gb: 128, hours: 4}
