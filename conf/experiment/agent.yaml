# @package _global_
# The embedded agent learns to use a calculator. A small-scale check, not the paper's result.
defaults:
  - override /task: arithmetic
  - override /model: tiny_agent

experiment: agent
