# @package _global_
# Your own objectives and data. An experiment file with data of its own chooses this, and so inherits nothing from `sums`.
task:
  name: custom
