_target_: htl.methods.Tag
