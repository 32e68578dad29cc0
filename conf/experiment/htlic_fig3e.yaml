# @package _global_
# Zhu et al., Figure 3e.
report:
  title: Accuracy against the share of irrelevant bridge images
protocol:
  total_shots: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: pca,tag,htlic
      sample.irrelevant: 0,0.2,0.4,0.6,0.8,1
