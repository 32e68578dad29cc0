_target_: htl.methods.Propagation
