# @package _global_
report:
  title: The improved methods under each control

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: tlrisk_plus,htlic_plus
      control: none,shuffle_tags,shuffle_documents,no_documents,drop_class_keywords
      protocol.shots: 1,2,3,4,8,16
