_target_: htl.methods.TLRiskPlus
