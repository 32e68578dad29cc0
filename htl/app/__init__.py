"""The command-line programs. Only this package imports Hydra."""
