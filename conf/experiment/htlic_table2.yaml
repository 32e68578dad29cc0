# @package _global_
# Zhu et al., Table 2.
report:
  title: HTLIC and its baselines
protocol:
  total_shots: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: orig,pca,tag,htlic
