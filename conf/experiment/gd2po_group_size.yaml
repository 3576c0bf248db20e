# @package _global_
# GD2PO against GDPO as groups grow. The runs with 4 rollouts are those of tools_2obj.
# Our assumption: the task, the methods and the values. Sized as tools_2obj, except for the hours.
defaults:
  - tools_2obj
  - _self_

experiment: gd2po_group_size
# An estimate, for the largest group: four times the rollouts of tools_2obj.
resources: {hours: 48}
hydra:
  sweeper:
    params:
      method: gdpo,gd2po_snr
      train.group_size: 4,8,16
