# @package _global_
# Dai et al., Figure 2.
report:
  title: Error against labelled images
  metric: error
published_words: 800
method:
  images_per_word: 40

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: orig,search_image,lowerbound,tlrisk
      dissimilarity: kl,ncos,npcc
      protocol.shots: 1,2,4,8,16,32
