"""Work on data as functions over partitions, which one process or a Ray cluster runs."""

from seqrec.partitions.executor import map_partitions, partition_spans, scratch
from seqrec.partitions.portable import Portable

__all__ = ["Portable", "map_partitions", "partition_spans", "scratch"]
