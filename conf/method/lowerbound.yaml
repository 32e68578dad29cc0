_target_: htl.methods.Lowerbound
