_target_: htl.controls.shuffle_documents
_partial_: true
