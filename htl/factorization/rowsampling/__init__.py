"""Losses over rows at the cost of the stored entries, by sampling the other columns."""
