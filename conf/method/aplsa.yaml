_target_: htl.methods.APLSA
