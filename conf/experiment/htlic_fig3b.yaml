# @package _global_
# Zhu et al., Figure 3b.
defaults:
  - override /method: htlic

report:
  title: Accuracy against the number of latent factors
protocol:
  total_shots: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method.rank: 2,5,10,20,30,50,100
