# @package _global_
# Zhu et al., Figure 3a.
defaults:
  - override /method: htlic

report:
  title: Accuracy against HTLIC's lambda
protocol:
  total_shots: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method.tradeoff: 0.05,0.2,0.4,0.6,0.7,0.8,0.85,0.9,0.95,1
