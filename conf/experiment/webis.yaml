# @package _global_
# Every language and domain of Webis-CLS-10 under data.root. data.language or data.domain narrows it.
defaults:
  - override /data: webis

report:
  title: Webis-CLS-10

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.pair: ${webis_pairs:${data.root},${data.language},${data.domain},${data.split}}
      method: tlrisk,tlrisk_plus
