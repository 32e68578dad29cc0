_target_: htl.features.Backbone
model: timm/resnet18.a1_in1k  # or a local folder
library: timm
scaling: unit
