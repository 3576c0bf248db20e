# @package _global_
# SA-MRPO's code setting. Programs run in a sandbox. The benchmarks' source is our assumption.
# The instruction applies to your own plain prompts. Eurus's chats already contain one.
task:
  name: code
  instruction: Write a Python program that solves this, and end with it in a ```python code block.
  objectives:
    pass_rate: {reward: pass_rate}
    executability: {reward: executability}
data:
  train: eurus_code
  eval: [apps, codecontests, codeforces, taco]
train:
  max_response_tokens: 4096
