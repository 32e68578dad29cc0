# @package _global_
# Zhu et al., Figure 3f.
defaults:
  - override /method: htlic

report:
  title: The objective over 30 random starts
protocol:
  total_shots: 5
method:
  start: random
  max_iterations: 20
  tolerance: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(30)
