# @package _global_
# Dai et al., Table 1, by Caltech-256's folder names.
data:
  classes: [horse, coin, kayak, bear, electric-guitar, snake, cake, binoculars, laptop, sword,
    bonsai, comet, dog, canoe, greyhound, cd, stained-glass, microwave, rainbow, sheet-music,
    tomato, llama, frog, saddle]
protocol:
  tasks:
    - [horse, coin]
    - [kayak, bear]
    - [electric-guitar, snake]
    - [cake, binoculars]
    - [laptop, sword]
    - [bonsai, comet]
    - [dog, canoe]
    - [greyhound, cd]
    - [stained-glass, microwave]
    - [rainbow, sheet-music]
    - [tomato, llama]
    - [frog, saddle]
