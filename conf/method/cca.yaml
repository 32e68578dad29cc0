_target_: htl.methods.CCA
