_target_: htl.translation.KL
smoothing: 0.1
