_target_: htl.methods.Orig
