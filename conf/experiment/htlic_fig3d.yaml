# @package _global_
# Zhu et al., Figure 3d.
report:
  title: Accuracy against the number of bridge images
protocol:
  total_shots: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: pca,tag,htlic
      sample.bridge_rows: 10,20,40,80,160,320,640
