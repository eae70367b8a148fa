"""Answers from registered models. Nothing here loads training code."""
