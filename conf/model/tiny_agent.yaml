# @package _global_
# The embedded agent: as small as the embedded model, but it can call a calculator.
defaults:
  - tiny
  - _self_

model:
  path: embedded_agent
train:
  steps: 50
  prompts_per_step: 8
  max_response_tokens: 64
optim:
  lr: 1.0e-3
