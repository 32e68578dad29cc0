# @package _global_
# Dai et al., Figure 3.
defaults:
  - override /method: tlrisk

report:
  title: Error against TLRisk's lambda
  metric: error
protocol:
  shots: 1
method:
  images_per_word: 40

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dissimilarity: kl,ncos,npcc
      method.target_weight: 0.03125,0.0625,0.125,0.25,0.5,1,2,4,8,16,32
