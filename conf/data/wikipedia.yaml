# @package _global_
# The Wikipedia cross-modal set (Rasiwasia et al. 2010) in its publisher's layout, under data.root.
# The training pairs are the bridge, the test images the target, and their texts are retrieved.
defaults:
  - features
  - _self_
  - override /method: htlic_plus  # it ranks, which retrieval needs

data:
  root: ???
  target: raw_features.mat:I_te
  labels: testset_txt_img_cat.list:3
  paired: raw_features.mat:T_te
  bridge_target: raw_features.mat:I_tr
  bridge_source: raw_features.mat:T_tr
  bridge_labels: trainset_txt_img_cat.list:3
  source: raw_features.mat:T_tr
  source_labels: trainset_txt_img_cat.list:3

method:
  tradeoff: 1.0  # there is no corpus
