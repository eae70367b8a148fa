"""The work on data, on two real Ray nodes."""

import sys
import textwrap
from pathlib import Path

import polars as pl
import pytest

from comparing import contents
from helpers import QUICK_FLAGS, walks
from processes import SEQREC
from ray_nodes import ADDRESS, CLIENT_ADDRESS, can_isolate, ray_nodes

pytestmark = pytest.mark.skipif(not can_isolate(), reason="Ray is tested only without a network")


@pytest.fixture(scope="module")
def nodes():
    with ray_nodes() as started:
        yield started


@pytest.fixture
def on_nodes(nodes, start):
    """Starts a command where it can reach the nodes."""
    return lambda *command: start(*nodes.inside(*command), **nodes.environment)


def losing_a_node(nodes, on_nodes, *arguments):
    """The result of a command, during which the second node is killed while it works."""
    process = on_nodes(*SEQREC, *arguments, "--ray", ADDRESS, "--json")
    process.until(nodes.second_is_working, "the second node had a partition")
    nodes.kill_second()
    result = process.result()
    assert "2 node(s)" in process.err
    assert " partitions\n" in process.err
    nodes.replace_second()
    return result


def write_export(folder):
    """Enough users for several partitions of lists, in several files."""
    folder.mkdir()
    log = walks(users=3200, length=6).sort("time")
    for index, rows in enumerate(log.iter_slices(3000)):
        rows.write_csv(folder / f"{index}.csv")
    return ["--data", folder, "--name=m", "--run-id=r", *QUICK_FLAGS, "--set=train.epochs=1"]


def test_each_stage_equals_one_process_though_a_node_is_killed_in_it(
    nodes, on_nodes, cli, tmp_path
):
    flags = write_export(tmp_path / "export")
    alone = cli("run", *flags, "--store=alone", "--publish=alone.csv", "--json").json

    made = {}
    for stage in ("ingest", "preprocess", "train", "evaluate", "register"):
        command = stage, *flags, "--store=ray", "--partitions=5"
        if stage in ("train", "register"):
            made |= cli(*command, "--json").json
        else:
            made |= losing_a_node(nodes, on_nodes, *command)
    losing_a_node(nodes, on_nodes, "recommend", "m", "--all", "--store=ray", "--output=ray.csv")

    for key in ("rows", "data", "split", "metrics", "baselines", "variants"):
        assert made[key] == alone[key], key
    for stage in ("preprocess", "evaluate"):
        assert contents("ray", "r", stage) == contents("alone", "r", stage)
    assert pl.read_csv("ray.csv").equals(pl.read_csv("alone.csv"))
    assert not [path for path in nodes.folder.glob("seqrec-ray-*/**/*") if path.is_file()]


def shell_partitions(on_nodes, commands, address=ADDRESS):
    """A program whose partitions are shell commands. Each notes that it has begun."""
    steps = [
        f"echo {n} >> {Path('begun').absolute()}; {each}; echo {n}"
        for n, each in enumerate(commands)
    ]
    program = textwrap.dedent(f"""
        import json, subprocess
        from seqrec.partitions import map_partitions
        from seqrec.partitions.ray_cluster import on_ray

        with on_ray({address!r}):
            results = list(map_partitions("steps", subprocess.getoutput, {steps!r}, {len(steps)}))
        print(json.dumps([int(each) for each in results]))
    """)
    Path("begun").touch()
    return on_nodes(sys.executable, "-c", program)


def begun():
    return sorted(map(int, Path("begun").read_text().split()))


def until(condition):
    return f"until {condition}; do sleep 0.05; done"


def test_a_slow_partition_holds_up_no_other(on_nodes, tmp_path):
    process = shell_partitions(on_nodes, [until(f"grep -q 9 {tmp_path}/begun"), *["true"] * 9])
    assert process.result() == begun() == list(range(10))


def test_a_lost_node_costs_only_the_partition_that_it_was_running(nodes, on_nodes, tmp_path):
    held = until(f"test -e {tmp_path}/killed")
    process = shell_partitions(on_nodes, [*["true"] * 6, held, held, "true", "true"])
    process.until(lambda: {6, 7} <= set(begun()), "each node was in a partition")
    nodes.kill_second()
    (tmp_path / "killed").touch()
    assert process.result() == list(range(10))
    assert begun() in (sorted([*range(10), 6]), sorted([*range(10), 7]))
    nodes.replace_second()


@pytest.mark.lengthy
def test_a_client_connects_again_if_its_server_dies_as_it_starts(nodes, on_nodes):
    earlier = nodes.client_servers()
    process = shell_partitions(on_nodes, ["true"] * 2, CLIENT_ADDRESS)
    process.until(lambda: nodes.client_servers() - earlier, "the head started its server")
    for server in nodes.client_servers() - earlier:
        server.kill()
    # Ray takes a minute to give a connection up.
    process.wait(360)
    assert process.result() == [0, 1]
    assert "Connecting again" in process.err


def test_a_client_gets_a_files_error_as_one_process_does(on_nodes, cli, tmp_path):
    flags = write_export(tmp_path / "export")
    (tmp_path / "export" / "9.csv").write_text("user,colour\nann,red\n")
    alone = cli("ingest", *flags, "--store=alone")
    process = on_nodes(*SEQREC, "ingest", *flags, "--store=ray", "--ray", CLIENT_ADDRESS)
    assert process.wait() == alone.code == 2, process.err
    assert process.err.splitlines()[-1] == alone.err.splitlines()[-1]
