_target_: htl.factorization.ConjugateGradient
max_steps: null  # on a block: 50 under the squared loss, else 2
tolerance: 1.0e-3
