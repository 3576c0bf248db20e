# @package _global_
# Sums of three to five digits. Written-out steps help accuracy, and on the longest sums they exceed the length budget.
task:
  name: sums
  objectives:
    correctness: {reward: exact_answer}
    length: {reward: length_budget, options: {max_tokens: 26}}
    format: {reward: math_format}
data:
  train: sums
  eval: [sums_test]
train:
  max_response_tokens: 40
