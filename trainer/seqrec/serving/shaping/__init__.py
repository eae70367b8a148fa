"""Shaping a list with caps, boosts, pins and diversity."""
