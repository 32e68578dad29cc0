"""The stages that experiments/speed.py times, and the rules by which it times them."""
