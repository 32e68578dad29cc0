_target_: htl.controls.none
_partial_: true
