_target_: htl.translation.NCOS
