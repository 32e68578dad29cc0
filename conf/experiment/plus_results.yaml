# @package _global_
# The improved methods beside every baseline. For data=text, set method=tlrisk,tlrisk_plus.
report:
  title: The improved methods and the baselines

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: search_image,cca,aplsa,tlrisk,htlic,tlrisk_plus,htlic_plus
      control: none,drop_class_keywords
      protocol.shots: 1,3,8,16
