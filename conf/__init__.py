"""The Hydra configuration of the ``htl`` command."""
