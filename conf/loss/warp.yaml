_target_: htl.factorization.WARP
negatives: 10  # the most draws for each positive entry
