"""Times RecTools' lists, from a model of hstu-paper's size. Runs in RecTools' own environment."""

import json
import sys
import time
from statistics import median

import pandas as pd
from rectools.dataset import Dataset

from rectools_epochs import paper_model, read_events


def main(ratings: str) -> None:
    events = read_events(ratings)
    whole = Dataset.construct(events)
    # One update, since what the weights are does not change the time.
    model = paper_model("softmax", max_epochs=1, limit_train_batches=1)
    model.fit(whole)
    users = events["user_id"].unique()

    def seconds(who: list[int], dataset: Dataset) -> float:
        context = pd.DataFrame(
            {"user_id": who, "datetime": events["datetime"].max(), "weight": 1.0}
        )
        began = time.perf_counter()
        lists = model.recommend(who, dataset, k=10, filter_viewed=True, context=context)
        assert len(lists) == 10 * len(who)
        return time.perf_counter() - began

    some = sorted(users)[::200]
    result = {
        "one": median(seconds([user], whole) for user in some),
        "all": seconds(list(users), whole),
        # Its fastest way: a data set of that user alone, whose making is not counted.
        "one_alone": median(
            seconds([user], Dataset.construct(events[events["user_id"] == user])) for user in some
        ),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
