_target_: htl.factorization.Weighted
alpha: 4.0  # an entry weighs 1 + alpha * target
