# Any timm model: features=timm features.model=resnet50.a1_in1k
_target_: htl.features.Backbone
model: ???  # or a local folder
library: timm
scaling: unit
