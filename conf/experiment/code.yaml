# @package _global_
# SA-MRPO's Table 3: pass rate and executability.
defaults:
  - shared/sa_mrpo
  - override /task: code
  - override /model: qwen2_5_7b
  - override /backend: verl
  - _self_

experiment: code
task:
  # Our assumption: Eurus's own chats, which bring a system prompt and take no instruction. Other data gets this one.
  instruction: >-
    ${unless_eurus:'Write a Python program that solves this, and end with it in a ```python code block.',
    ${data.train}, ${data.eval}}
sandbox:
  prelude: true # Our assumption: the imports and the recursion limit of the harness that ships with Eurus.
data:
  eval: [apps, codecontests, codeforces, taco] # Our assumption: Eurus's validation split, by source.
  max_prompt_tokens: 2048 # Our assumption.
eval:
  max_response_tokens: 2048
# An estimate: 15 GB of training state on each 80 GB GPU, and about 300 steps of 6 minutes, half of it running tests.
resources: {gpus: 8, cpus: 64, memory_gb: 384, hours: 36}
