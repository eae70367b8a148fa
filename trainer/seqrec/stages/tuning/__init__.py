"""`seqrec tune`: a search for settings, on validation data alone."""
