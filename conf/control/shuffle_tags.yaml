_target_: htl.controls.shuffle_tags
_partial_: true
