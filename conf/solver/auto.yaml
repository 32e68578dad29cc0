_target_: htl.factorization.Automatic  # for each block, the quickest that applies
max_steps: null
tolerance: 1.0e-3
