_target_: htl.factorization.Squared
