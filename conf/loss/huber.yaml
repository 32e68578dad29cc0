_target_: htl.factorization.Huber
delta: 0.1
