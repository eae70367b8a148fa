"""Retrieval: a few hundred candidates for each query, out of the whole catalogue."""
