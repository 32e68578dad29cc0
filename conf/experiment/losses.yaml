# @package _global_
# Every config in the group loss, with those under --config-dir.
defaults:
  - override /method: htlic_plus

report:
  title: The factorization's losses
  metric: tags_map
protocol:
  holdout: 0.25

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      loss: glob(*)
