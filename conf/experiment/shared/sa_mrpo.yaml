# @package _global_
# What the SA-MRPO paper's experiments share. results/published/README.md explains it.
# From the paper, and already the defaults: 8 rollouts, a mean over tokens and then responses, and evaluation with
# 16 samples at temperature 0.6 and top-p 0.95.
# Our assumptions, and already the defaults: weights 1, learning rate 1e-6, clip 0.2, no dual clip, no KL, no weight
# decay, gradient norm 1, training temperature 1. The task's prompt is our assumption too.
gamma: 0.25 # Our assumption: the paper gives it only for the 3B run with two objectives.
data:
  eval: [aime24, minerva, amc23, math500, olympiadbench]
  max_prompt_tokens: 1024 # Our assumption.
train:
  steps: null
  epochs: 3
  prompts_per_step: 256
  mini_batch: 64 # Our assumption.
  max_response_tokens: 4096
  save_every: null
  save_minutes: 120 # A checkpoint is 122 GB at 7B. A job that is told to stop saves at once.
hydra:
  sweeper:
    params:
      method: gdpo,sa_mrpo
      seed: 0,1,2 # Our assumption.
