_target_: htl.translation.NPCC
