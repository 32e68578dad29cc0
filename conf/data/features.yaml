# @package _global_
# Precomputed matrices in .npy, .npz, .mat or .pt files, each as FILE or FILE:KEY.
data:
  _target_: htl.data.Features
  root: null           # what the files are relative to
  target: ???
  labels: ???          # also FILE:COLUMN of a table, or a .txt file of one to a line
  test: null           # a fixed test set, with test_labels
  test_labels: null
  paired: null         # the source side of each tested row, for cross-modal retrieval
  bridge_target: null
  bridge_source: null
  bridge_labels: null  # for search_image and method.bridge=relevant
  source: null
  source_labels: null
  corpus: null
  unlabelled: null     # further target rows, without labels; by default ROOT/unlabelled.npy or the like
  classes: null
  bridge_kind: paired
  scaling: null        # sqrt, unit or none; by default sqrt unless there are negative values
  encoding: utf-8

method:
  bridge: all
  words_per_class: null
