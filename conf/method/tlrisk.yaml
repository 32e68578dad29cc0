_target_: htl.methods.TLRisk
