_target_: htl.features.Backbone
model: facebook/dinov2-small  # or a local folder
library: transformers
scaling: unit
