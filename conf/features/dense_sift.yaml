_target_: htl.features.VisualWords
descriptor:
  _target_: htl.features.sift.DenseSIFT
  cell: 8
  stride: 4
  min_contrast: 0.001
words: 512
longer_side: 192
panorama_side: 0.5  # the shorter side of a picture too thin for a descriptor, as a share of that
sample: 100000  # descriptors that the codebook is fitted on
iterations: 8   # of k-means
seed: 0
rounded: true   # compare descriptors and words in 8 bits
scaling: sqrt   # for the SVM-based methods: sqrt, unit or none
