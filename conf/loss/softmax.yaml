_target_: htl.factorization.Softmax
