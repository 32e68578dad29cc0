_target_: htl.factorization.Logistic
