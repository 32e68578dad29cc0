# SIFT at interest points, as in both papers.
_target_: htl.features.VisualWords
descriptor:
  _target_: htl.features.keypoints.KeypointSIFT
  keypoints: 400
  min_contrast: 0.0067
words: 512
longer_side: 192
panorama_side: 0.5  # the shorter side of a picture too thin for a descriptor, as a share of that
sample: 100000
iterations: 8
seed: 0
rounded: true   # compare descriptors and words in 8 bits
scaling: sqrt
