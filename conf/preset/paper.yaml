# @package _global_
# Undoes the departures from the papers that can be undone.
defaults:
  - override /features: keypoint_sift
  - override /solver: cg

features:
  words: ${published_words}
  scaling: none
text:
  weighting: counts
method:
  start: random
