_target_: htl.methods.ASIF
