_target_: htl.factorization.Automatic  # cg; or prox, if the objective is not smooth
max_steps: null
tolerance: 1.0e-3
