"""One job of the ``htl`` command: its work, its folder and its TensorBoard events."""
