"""Layers and losses. Each fast path has a plain version in `reference`."""
