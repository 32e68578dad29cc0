_target_: htl.methods.HTLIC
