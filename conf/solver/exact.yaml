_target_: htl.factorization.Exact
