_target_: htl.methods.SourceOnly
