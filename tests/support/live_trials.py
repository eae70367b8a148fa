"""Trials of real servers with live events. The tests run them small, and a benchmark in full."""

import random
import re
import statistics
import threading
import time
from contextlib import ExitStack, suppress

import httpx2
import numpy as np
import polars as pl
import psutil

import seqrec
from processes import SEQREC, Process
from seqrec.contracts import Ask, LiveEvent
from seqrec.serving.live.flushing import flushed_files, read_file
from seqrec.serving.loaded_model import resolve_model
from seqrec.store.artifacts import open_artifact
from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories, session_hashes
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.ranking.lists import ListRules
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.scorers.fading_count import live_count_maker
from seqrec.tasks.next_item.state.replay import Replay, later_events
from services import wait_for

BATCH = 1000


class Server:
    """`seqrec serve m` as a process. Its output goes to files in the working directory."""

    def __init__(self, store, *flags):
        self._command = [*SEQREC, "serve", "m", f"--store={store}", "--port=0", *flags]

    def start(self):
        self.process = Process([*self._command, "--check-seconds=0.2"])
        self.process.until_said("listening on")
        url = re.search(r"listening on (\S+)", self.process.err)[1]
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60)

    def kill(self):
        self.process.kill_all()

    def stop(self):
        self.process.popen.terminate()
        assert self.process.wait() == 0, self.process.err

    def post(self, route, **body):
        return self.http.post(f"/v1/{route}", json=body).raise_for_status().json()

    def send(self, events):
        for start in range(0, len(events), BATCH):
            self.post("events", events=events[start : start + BATCH])

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


def replay_scores(store, later, *flags):
    """NDCG@10 on the `later` events: through a server, in the offline replay, and of a live count.

    They have the columns user, item, time and perhaps session, and are in time order.
    """
    storage = open_storage(store)
    target = resolve_model(storage, "m", newest_histories=False)
    folder = open_artifact(storage, target.model_key).folder
    config = NextItemModelConfig.open(folder)
    model = FittedModel.open(folder, "served")
    stored = UserHistories.open(open_artifact(storage, target.users_key).folder).events()
    hashed = later.with_columns(session_hashes(pl.col("session"))) if "session" in later else later
    users = UserHistories.from_events(pl.concat([stored, hashed], how="diagonal").lazy())
    period = period_between(users.histories, config.data.newest_event, np.inf)
    examples = make_examples(users, period, config.data).examples
    counts = Replay(model.counts, later_events(users.histories, model.until))
    rules = ListRules.of(config.data)
    maker = model.list_maker(live=counts)
    count = live_count_maker(model.trends(counts), model.catalogue, rules, "1h")
    targets = examples.targets.vocabulary[examples.targets.items]
    ends = later["time"].search_sorted(pl.Series(examples.as_of), "right")
    gains = []
    sent = 0
    with Server(store, *flags) as server:
        for user, as_of, item, end in zip(
            examples.users, examples.as_of, targets, ends, strict=True
        ):
            server.send(later[sent:end].to_dicts())
            sent = end
            answer = server.post("recommend", user=user, as_of=as_of)
            listed = [each["item"] for each in answer["items"]]
            gains.append(1 / np.log2(listed.index(item) + 2) if item in listed else 0)
    return {
        "reads": len(gains),
        "served": float(np.mean(gains)),
        "replay": examples.rows(maker)["ndcg@10"].mean(),
        "count": examples.rows(count)["ndcg@10"].mean(),
    }


def upheavals(store, later, stored_in_2, kills, valkey=None):
    """Send events to two servers that are killed in turn, while the champion and Valkey change.

    Version 1 has none of the `later` events, and version 2 has the first `stored_in_2` of them.
    Returns the numbers of events lost, of events doubled, and of users whose list is wrong.
    """
    events = later.with_row_index("event_id").to_dicts()
    registry = Registry(open_storage(store))
    flags = ["--live", *([valkey.url] if valkey else []), "--flush-seconds=1"]
    answered = []
    calm = threading.Event()

    def client(share):
        """It sends each batch until it is answered. While it has no new one, it sends old ones."""
        rng = random.Random(share[0]["event_id"])
        began = time.monotonic()
        done = 0
        while done < len(share):
            is_early = done > (time.monotonic() - began) / (5 * kills) * len(share)
            first = rng.randrange(done) if is_early and not calm.is_set() else done
            batch = share[first : first + 5]
            with suppress(httpx2.HTTPError):
                server = rng.choice(servers)
                server.post("events", events=batch)
                answered.extend(str(each["event_id"]) for each in batch)
                done = max(done, first + len(batch))
                server.post("recommend", user=batch[0]["user"])
            time.sleep(0.02)

    with ExitStack() as stack:
        servers = [stack.enter_context(Server(store, *flags)) for _ in range(2)]
        # By user, so that each one's events arrive in order and count as they do offline.
        shares = [[each for each in events if hash(each["user"]) % 3 == n] for n in range(3)]
        clients = [threading.Thread(target=client, args=[each], daemon=True) for each in shares]
        for each in clients:
            each.start()
        for number in range(kills):
            servers[number % 2].kill()
            registry.promote(f"m@{1 + number % 2}", "champion", "A trial")
            if valkey and number == kills // 2:
                valkey.kill()
                valkey.start()
            servers[number % 2].start()
        registry.promote("m@2", "champion", "A trial")
        calm.set()
        for each in clients:
            each.join(120)
            assert not each.is_alive()
        wrong = sum(_wrong_lists(server, store, events, stored_in_2) for server in servers)
        for server in servers:
            server.stop()
    storage = open_storage(store)
    files = [read_file(storage, key, "events") for key in flushed_files(storage, "m", "events")]
    flushed = pl.concat(files)["event_id"]
    return {
        "events": len(set(answered)),
        "lost": len(set(answered) - set(flushed)),
        "doubled": len(flushed) - flushed.n_unique(),
        "wrong lists": wrong,
    }


def _wrong_lists(server, store, events, stored_in_2):
    """Compared with version 2 when it is given just the events that it lacks, once each."""
    wait_for(lambda: server.http.get("/readyz").json()["model_version"] == 2, "version 2")
    lacking = [LiveEvent(each["user"], each["item"], each["time"]) for each in events[stored_in_2:]]
    reference = seqrec.load("m@2", store)._loaded.predictor.live_copy()
    reference.advance(lacking)
    reference.list_new_items()
    wrong = 0
    for user in {each["user"] for each in events}:
        own = [event for event in lacking if event.user == user]
        (expected,) = reference.answer([Ask(user, live=own)])
        scores = [each["score"] for each in server.post("recommend", user=user)["items"]]
        wrong += not np.allclose(scores, expected.scores, rtol=1e-4)
    return wrong


def memory_over(store, events, *flags):
    """The server's resident megabytes after each tenth of so many events, each of a new user."""
    items = seqrec.load("m", store)._loaded.recommender.items.to_list()
    megabytes = []
    with Server(store, *flags) as server:
        process = psutil.Process(server.process.popen.pid)
        for start in range(0, events, BATCH):
            batch = [
                {"user": f"visitor-{n}", "item": items[n % len(items)], "event_id": f"event-{n}"}
                for n in range(start, start + BATCH)
            ]
            server.send(batch)
            assert server.post("recommend", user=batch[-1]["user"])["known_user"]
            if (start + BATCH) % (events // 10) == 0:
                megabytes.append(process.memory_info().rss / 1e6)
    return megabytes


def request_seconds(store, later, requests, *flags):
    """The median time of a list from a server with these live events, and from one without any."""
    known = later.filter(pl.col("user").is_in(seqrec.load("m", store)._loaded.recommender.users()))
    users = known["user"].sample(requests, with_replacement=True, seed=0)
    with Server(store, *flags) as live, Server(store) as plain:
        live.send(later.to_dicts())
        seconds = {live: [], plain: []}
        for user in users:
            for server, times in seconds.items():
                began = time.perf_counter()
                server.post("recommend", user=user)
                times.append(time.perf_counter() - began)
    return [statistics.median(times) for times in seconds.values()]
