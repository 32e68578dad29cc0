_target_: htl.methods.SearchImage
