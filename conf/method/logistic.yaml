_target_: htl.methods.Logistic
