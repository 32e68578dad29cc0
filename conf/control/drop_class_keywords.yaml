_target_: htl.controls.drop_class_keywords
_partial_: true
