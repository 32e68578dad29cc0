# @package _global_
# Zhu et al., Figure 3c.
defaults:
  - override /method: htlic

report:
  title: Accuracy against the number of documents
protocol:
  total_shots: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      sample.documents: 10,50,200,1000,4000,16000
