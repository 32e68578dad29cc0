defaults:
  - config
  - _self_
  - override hydra/job_logging: none

output: ???  # the model file to write

hydra:
  run:
    dir: .
  output_subdir: null
  callbacks:
    unread:
      command: htl-fit
  help:
    template: |
      htl-fit: train on all labelled target data, and write one file for htl-predict

        htl-fit data=photos data.root=DIR method=tlrisk_plus output=model.pt

      It takes the choices and settings of htl, except protocol, log and report; see htl --help.
