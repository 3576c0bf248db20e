# @package _global_
# GD2PO's helpfulness and safety. Download its two reward models to models/ first: see docs/tasks.md.
defaults:
  - shared/gd2po
  - override /method: gd2po_snr
  - override /task: safety
  - override /model: qwen2_5_7b
  - override /backend: verl
  - _self_

experiment: safety
task:
  truncate_prompt_tokens: ${data.max_prompt_tokens} # As the authors' scripts do, in training and in evaluation.
  objectives:
    helpfulness:
      options:
        model: ./models/Qwen2.5-7B-SafeRLHF-RM
        device: ${gpu_from_end:2,${resources.gpus},${backend.reserved_gpus}}
    safety:
      options:
        model: ./models/Qwen2.5-7B-SafeRLHF-CM
        device: ${gpu_from_end:1,${resources.gpus},${backend.reserved_gpus}}
data:
  max_prompt_tokens: 512
train:
  steps: 100
# An estimate: a GPU for each reward model, and four for the policy, as six would not divide a mini-batch of 512
# rollouts. That leaves 30 GB of training state on each 80 GB GPU, so vLLM gets less. 100 steps of about 5 minutes.
backend: {reserved_gpus: 2, rollout_memory: 0.4}
resources: {gpus: 6, cpus: 48, memory_gb: 384, hours: 12}
