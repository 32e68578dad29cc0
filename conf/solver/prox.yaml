_target_: htl.factorization.Proximal
max_steps: null  # on a block: 50 where it is quadratic, else 5
tolerance: 1.0e-3
