# @package _global_
# GD2PO's helpfulness and safety. Give each objective its reward model: see docs/tasks.md.
task:
  name: safety
  objectives:
    helpfulness: {reward: reward_model}
    safety: {reward: reward_model}
data:
  train: alpaca
  eval: [alpaca_test, hh_rlhf, pku_saferlhf]
train:
  max_response_tokens: 1024
  temperature: 0.7
eval:
  samples: 1
  temperature: 0
