_target_: htl.controls.no_documents
_partial_: true
