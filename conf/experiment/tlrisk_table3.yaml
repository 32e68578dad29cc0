# @package _global_
# Dai et al., Table 3. For data=text.
report:
  title: Cross-language classification
  metric: error
protocol:
  shots: 16
  repeats: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: orig,lowerbound,tlrisk
