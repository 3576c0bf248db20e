# @package _global_
# Sums of five to seven digits. The embedded model gets few right, and nearly always stays within the length budget.
defaults:
  - sums
  - _self_

task:
  name: long_sums
  objectives:
    length: {options: {max_tokens: 34}}
data:
  train: long_sums
  eval: [long_sums_test]
