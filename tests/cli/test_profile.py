import json

import pytest

from helpers import QUICK_FLAGS, save, walks
from seqrec.store.locations import local_path


def test_a_profile_accounts_for_the_stages_and_the_updates(cli, tmp_path):
    flags = ["--data", save(walks(), tmp_path / "log.csv"), "--profile", *QUICK_FLAGS]
    profile = cli("run", *flags, "--json").json["profile"]
    assert list(profile["stages"]) == ["ingest", "preprocess", "train", "evaluate", "register"]
    updates = profile["updates"]
    assert sum(updates["operators"].values()) == pytest.approx(updates["seconds"], rel=0.05)
    names = [
        e.get("name") for e in json.loads(local_path(profile["trace"]).read_text())["traceEvents"]
    ]
    assert names.count("collate") == updates["updates"] > 1
    assert next(iter(updates["operators"])) in local_path(profile["table"]).read_text()
    assert "nothing was trained" in cli("run", *flags).out
