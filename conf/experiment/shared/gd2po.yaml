# @package _global_
# What the GD2PO paper's experiments share, from its authors' scripts. results/published/README.md explains it.
# From the scripts, and already the defaults: learning rate 1e-6, clip 0.2, no KL, tau 0.8.
# Our assumptions, and already the defaults: weights 1, gradient norm 1.
method:
  convention: verl
train:
  prompts_per_step: 512
  group_size: 4
  mini_batch: 128
  max_response_tokens: 1024
  save_every: null
  save_minutes: 120 # A checkpoint is 122 GB at 7B. A job that is told to stop saves at once.
loss:
  aggregation: token_mean
  dual_clip: 3
optim:
  weight_decay: 0.01
hydra:
  sweeper:
    params:
      method: grpo,gdpo,gd2po_hard,gd2po_snr
      seed: 0,1,2 # Our assumption.
