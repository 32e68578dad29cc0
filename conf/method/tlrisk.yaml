# @package _global_
method:
  _target_: htl.methods.TLRisk
published_words: 800
