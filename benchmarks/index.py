"""The index at a million items: its recall, and the time of one list with it and without it.

The default recipe trains for one epoch on a made-up log in which most items have one or two events.
Their rows hardly move from their random start, which is the hardest kind of table for an index.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from harness import measure, verdict
from seqrec.contracts import Ask, Registered
from seqrec.tasks.next_item import predictor
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.ranking.lists import ListRules, Queries
from synthetic import write_log

# A tenth of the log is held out, and a million items are left.
ITEMS = 1_120_000
EVENTS = 2_240_000
SETTINGS = ("train.epochs=1", "train.refit_epochs=0", "data.max_examples=300")
USERS = 100
TURN = 20
LEAST_RECALL = 0.95
LEAST_SPEEDUP = 5


def train(folder: Path, settings: list[str]) -> Registered:
    """Trains a model, unless the folder has one."""
    store = folder / "store"
    if not (store / "models").exists():
        write_log(folder / "log.csv", EVENTS, ITEMS)
        flags = [f"--set={each}" for each in (*SETTINGS, *settings)]
        flags += ["--data", str(folder / "log.csv"), "--store", str(store), "--json"]
        measure(sys.executable, "-m", "seqrec", "run", *flags)
    (model,) = store.glob("models/*/model/*/*/")
    (users,) = store.glob("models/*/users/*/*/")
    return Registered(model, lambda: users)


def report_recall(files: Registered) -> None:
    """On whole histories, which go further than those that chose the index's settings."""
    model = FittedModel.open(files.folder, "served")
    index = model.index
    assert index is not None
    histories = UserHistories.open(files.users()).histories
    chosen = histories.select(np.random.default_rng(1).choice(len(histories), USERS, False))
    queries = Queries(chosen, np.full(USERS, model.until))
    queries = ListRules.of(model.info).for_catalogue(queries, model.catalogue)
    vectors = model.network_scorer.encode(
        queries.select(queries.histories.lengths.nonzero()[0])
    ).vectors
    found, _ = index.search(vectors, 100)
    exact = torch.cat([(block @ index.keys.T).topk(100).indices for block in vectors.split(20)])
    recall = np.mean([np.isin(*pair) for pair in zip(exact.numpy(), found, strict=True)])
    print(
        f"{len(index.keys):,} items of width {index.keys.shape[1]}; {index.probes} of "
        f"{index.cell_count} cells are probed, and {index.rescored} items rescored\n"
        f"Recall of the exact top 100: {recall:.3f}, and {index.recall:.3f} when it was built: "
        f"{verdict(recall >= LEAST_RECALL)}"
    )


def report_speed(files: Registered, without_index: Path) -> None:
    """Whole lists of ten for stored users, from the same model with and without its index."""
    for path in files.folder.iterdir():
        if ".index." not in path.name:
            (without_index / path.name).symlink_to(path)
    models = [predictor.load(folder, files.users) for folder in (files.folder, without_index)]
    users = models[0].users().sample(USERS, seed=0)
    seconds: list[list[float]] = [[], []]
    lists: list[list[list[str]]] = [[], []]
    # In turns, so that both meet the same load on the machine.
    for start in range(0, USERS, TURN):
        for number, model in enumerate(models):
            for user in users[start : start + TURN]:
                began = time.process_time()
                lists[number].append(model.answer([Ask(user, k=10)])[0].items)
                seconds[number].append(time.process_time() - began)
    shared = list(map(np.isin, *lists))
    indexed, exact = 1000 * np.median(seconds, 1)
    print(
        f"One list, in CPU time on one thread: {indexed:.1f} ms, and {exact:.1f} ms by "
        f"exact scoring, {exact / indexed:.1f} times: {verdict(exact >= LEAST_SPEEDUP * indexed)}\n"
        f"The two lists share {np.mean(shared):.1%} of their items"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the trained model.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as without_index:
        files = train((flags.keep or Path(scratch)).resolve(), flags.settings)
        torch.set_num_threads(1)
        report_recall(files)
        report_speed(files, Path(without_index))


if __name__ == "__main__":
    main()
