# @package _global_
# Every target domain of Office-Caltech10 under data.root, in the published protocol.
defaults:
  - override /data: office

report:
  title: Office-Caltech10
protocol:
  transductive: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.target_domain: ${office_domains:${data.root}}
      method: propagation
