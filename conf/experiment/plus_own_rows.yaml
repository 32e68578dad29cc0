# @package _global_
# tlrisk_plus on no more bridge rows and source documents than its baselines have.
report:
  title: tlrisk_plus on a task's own bridge rows and source documents

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: tlrisk_plus,search_image
      method.without: "null,other_rows,other_classes,[other_rows,other_classes]"
      protocol.shots: 1,16
