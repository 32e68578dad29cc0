_target_: htl.methods.HTLICPlus
