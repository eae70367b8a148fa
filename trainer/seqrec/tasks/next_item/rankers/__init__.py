"""The second stage: features of the retrieved candidates, and the models that order them."""
