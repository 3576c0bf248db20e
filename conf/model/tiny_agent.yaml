# @package _global_
# The embedded agent: as small as the embedded model, but it can call a calculator.
defaults:
  - tiny
  - _self_

model:
  path: embedded_agent
train:
  steps: 40
  max_response_tokens: 64
optim:
  lr: 1.0e-4
