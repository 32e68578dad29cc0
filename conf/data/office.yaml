# @package _global_
# Office-Caltech10's DeCAF6 features, on the ten splits of Wang and Breckon (2022).
defaults:
  - _self_
  - override /method: propagation  # there is no bridge

data:
  _target_: htl.data.Office
  root: ???           # holds decaf6/DOMAIN.mat and office10-dataSplits.mat
  target_domain: ???  # caltech, amazon, dslr or webcam
  scaling: null       # sqrt, unit or none; by default sqrt unless there are negative values
