# Synthetic pictures, tags and documents, drawn into the cache.
_target_: htl.data.Toy
corpora: {}
classes: null
