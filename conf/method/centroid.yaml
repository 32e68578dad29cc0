_target_: htl.methods.Centroid
