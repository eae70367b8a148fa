"""Running partitions as a cluster would, without one."""

import pickle

from seqrec.partitions.executor import Executor, executing


class PicklingCluster:
    """Shares nothing with the caller, and runs the first partition twice, as after a lost node."""

    def map(self, function, partitions):
        function = pickle.loads(pickle.dumps(function))
        for index, partition in enumerate(partitions):
            for _ in range(2 if index == 0 else 1):
                with executing(Executor()):
                    result = pickle.dumps(function(pickle.loads(pickle.dumps(partition))))
            yield pickle.loads(result)


def in_partitions(count):
    """A block whose work is cut into at least this many partitions, each of which is pickled."""
    return executing(Executor(PicklingCluster(), fewest_partitions=count))
