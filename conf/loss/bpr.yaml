_target_: htl.factorization.BPR
negatives: 10  # draws for each positive entry
