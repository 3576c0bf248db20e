# @package _global_
# The first thing to run on a GPU: verl and vLLM train, save and evaluate a small model on generated problems.
# It only checks the installation: its scores mean nothing.
defaults:
  - override /task: word_problems
  - override /model: smollm2_135m
  - override /backend: verl
  - _self_

experiment: gpu_smoke
train:
  prompts_per_step: 8
  mini_batch: 4
  max_response_tokens: 48
  save_every: 2
eval:
  limit: 32
# An estimate: a few minutes, mostly start-up, on any GPU of 16 GB that has bfloat16.
backend: {micro_batch_tokens: 4096, rollout_memory: 0.3}
resources: {gpus: 1, cpus: 16, memory_gb: 64, hours: 0.5}
