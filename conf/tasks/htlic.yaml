# @package _global_
# Zhu et al.'s 19 classes, which make 171 pairs, by Caltech-256's folder names.
data:
  classes: [tennis-racket, american-flag, school-bus, cake, cd, chess-board, greyhound, fried-egg,
    dog, light-house, llama, minaret, motorbikes, rainbow, sheet-music, smokestack, starfish,
    watermelon, zebra]
