# @package hydra
# Microseconds keep runs that start together out of each other's folders.
run:
  dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
sweep:
  dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
callbacks:
  unread:
    _target_: htl.app.refusal.RefuseUnread
    command: htl
  sweep:
    _target_: htl.app.sweep.Sweep
job:
  name: htl
help:
  app_name: htl
  template: |
    htl: heterogeneous transfer learning with TLRisk, HTLIC and their baselines

      htl                                   the synthetic toy set
      htl data=photos data.root=DIR method=htlic method.rank=20
      htl data=text data.root=DIR data.target_language=german
      htl -m method=orig,tlrisk protocol.shots=1,2,4,8        a sweep

    == Choices (group=option) ==

    $APP_CONFIG_GROUPS
    == Settings (key.subkey=value) ==

    $CONFIG
    Hydra's own flags: htl --hydra-help
