_target_: htl.factorization.ConjugateGradient
max_steps: 50
tolerance: 1.0e-3
