_target_: htl.methods.PCA
