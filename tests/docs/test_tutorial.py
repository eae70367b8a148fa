"""The README and the tutorial, with real processes."""

import json
import re
import runpy
import shlex
import signal
from pathlib import Path

import httpx2
import pytest

from helpers import ROOT, save, walks
from pages import commands, follow
from processes import SEQREC

pytestmark = pytest.mark.integration


def test_the_readme(cli, start):
    demo, activate, train, serve = commands("README.md")
    assert (demo, activate) == ("make run", "source .venv/bin/activate")
    # The environment is built already, which leaves the rest of make's rule.
    (rule,) = re.findall(r"^run: setup\n\t\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text(), re.M)
    assert "Model: demo@1" in follow(cli, [rule])
    save(walks(), Path("events.csv"))
    assert "Model: shop@1. It passed the gate" in follow(cli, [train])
    server = start(*SEQREC, *shlex.split(serve, comments=True)[1:], "--port=0")
    server.until_said("listening on")
    url = re.search(r"listening on (\S+)", server.err)[1]
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
        assert client.post("/v1/recommend", json={"user": "person-1"}).json()["known_user"]
    server.popen.send_signal(signal.SIGTERM)
    assert server.wait() == 0


def test_the_tutorial_as_written(tmp_path):
    """What its prose says of each step has to hold, whatever the figures are."""
    tutorial = runpy.run_path(str(ROOT / "docs/tools/tutorial.py"))
    outputs = tutorial["follow"]([step["commands"] for step in tutorial["steps"]()], tmp_path)
    _, first_run, explained, ready, visitor, shopper, warm_run, bad_run, versions, _ = outputs

    for words in ("baskets: on", "repeats: on", "beats every baseline", "shop@1. It passed"):
        assert words in first_run
    assert "own items" in explained
    assert json.loads(ready)["model_version"] == 1
    assert json.loads(visitor)["popular"]

    receipt, answer = map(json.loads, shopper.splitlines())
    assert receipt == {"accepted": 2, "duplicates": 0}
    baking = {"birch-sugar", "birch-butter", "birch-vanilla", "birch-cocoa"}
    assert len(baking & {each["item"] for each in answer["items"]}) >= 2

    for words in ("1 parsed, 59 reused", "starting warm", "shop@2. It passed", "user,item,rank"):
        assert words in warm_run
    assert "2025-03-02 is in quarantine" in bad_run and "shop@3. The gate holds it" in bad_run
    assert re.search(r"^shop +2 +champion", versions, re.MULTILINE)
    assert json.loads(versions.splitlines()[-1])["model_version"] == 2
