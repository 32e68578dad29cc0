_target_: htl.factorization.Laplacian
weight: 10.0
neighbours: 5
