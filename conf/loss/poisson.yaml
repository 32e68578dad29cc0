_target_: htl.factorization.Poisson
link: log  # or identity
