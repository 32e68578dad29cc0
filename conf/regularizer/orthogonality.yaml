_target_: htl.factorization.Orthogonality
weight: 0.01
