_target_: htl.factorization.TorchOptimizer
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 0.003
max_steps: 10
batch_rows: 4096
