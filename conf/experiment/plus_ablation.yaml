# @package _global_
report:
  title: The improved methods without each ingredient

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: tlrisk_plus,htlic_plus
      method.without: "null,kernel,calibration,direct,whitening,weighing,sharpening,shared_words,document_idf"
      protocol.shots: 1,16
