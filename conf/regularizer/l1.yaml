_target_: htl.factorization.L1
weight: 0.1
