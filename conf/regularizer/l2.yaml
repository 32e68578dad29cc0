_target_: htl.factorization.L2
weight: 1.0
