# @package _global_
# The unlabelled stage with and without transfer. For data=text, set method=propagation,tlrisk_plus.
report:
  title: Learning from the tested instances, without their labels
protocol:
  shots: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: propagation,tlrisk_plus,htlic_plus
      protocol.transductive: false,true
      protocol.ways: 2,all
