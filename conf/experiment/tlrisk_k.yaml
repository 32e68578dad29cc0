# @package _global_
# Not in the paper, which fixes K at 40.
defaults:
  - override /method: tlrisk

report:
  title: Error against bridge images per source word
  metric: error
protocol:
  shots: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dissimilarity: kl,ncos,npcc
      method.images_per_word: 1,2,5,10,20,40,80,160
