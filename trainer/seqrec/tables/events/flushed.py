"""Flushed live events: the Parquet files that a server writes, as a source of an event log."""

POSITION = "seqrec_position"
"""The column by which such a file is known: each event's position in its live log."""
