# @package _global_
# Sums of three numbers, of one or two digits. The calculator helps accuracy on the longer ones, and each call costs.
task:
  name: arithmetic
  tools: [calculator]
  max_turns: 3
  objectives:
    # Each objective is normalised in its group, so at equal weights a needed call would gain only what it costs.
    correctness: {reward: exact_answer, weight: 2}
    few_calls: {reward: few_calls}
    format: {reward: math_format}
data:
  train: arithmetic
  eval: [arithmetic_test]
train:
  max_response_tokens: 64
