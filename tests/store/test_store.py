"""One suite for both kinds of store."""

import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqrec.errors import InputError, SeqrecError
from seqrec.store import artifacts, checksums
from seqrec.store.artifacts import make_artifact, open_artifact
from seqrec.store.checksums import folder_checksums
from seqrec.store.registry import Registry, Version


def writer(text):
    def write(folder):
        (folder / "file.txt").write_text(text)
        return {"text": text}

    return write


def add_version(registry, run_id):
    version = Version(
        run_id=run_id,
        created="",
        model="",
        users="",
        promoted=False,
        held=True,
        data_passed=True,
        reason="",
    )
    return registry.change("m", lambda index: index.add(version))


def test_a_swap_needs_the_expected_bytes(storage):
    assert not storage.swap("a/key", b"something", b"1")
    assert storage.swap("a/key", None, b"1")
    assert not storage.swap("a/key", None, b"2")
    assert storage.swap("a/key", b"1", b"3")
    assert storage.read("a/key") == b"3"


def test_keys_are_written_listed_and_deleted_by_whole_names(storage):
    for key in ("a/b/1", "a/b/2", "a/bc/3", "a/é +%20", "ab/4"):
        storage.write(key, key.encode())
    assert storage.children("a") == ["b", "bc", "é +%20"]
    assert storage.read("a/é +%20") == "a/é +%20".encode()
    for _ in range(2):
        storage.delete("a/b")
    assert (storage.read("a/b/1"), storage.read("a/bc/3")) == (None, b"a/bc/3")
    assert storage.children("nothing") == []


def test_what_grows_in_a_mirror_arrives_also_after_a_failure(storage):
    with pytest.raises(RuntimeError), storage.mirror("logs") as folder:
        (folder / "one.log").write_text("last words")
        raise RuntimeError
    assert storage.read("logs/one.log") == b"last words"


def test_an_artifact_is_keyed_by_its_inputs_its_config_and_the_code(storage, monkeypatch):
    def text(inputs, config, new):
        return make_artifact(storage, "kind", inputs, config, writer(new)).summary["text"]

    assert text({"a": 1}, {"b": 1}, "first") == text({"a": 1}, {"b": 1}, "second") == "first"
    assert text({"a": 2}, {"b": 1}, "inputs") == "inputs"
    assert text({"a": 1}, {"b": 2}, "config") == "config"
    monkeypatch.setattr(artifacts, "source_hash", lambda: "other")
    assert text({"a": 1}, {"b": 1}, "code") == "code"


def test_a_failed_attempt_leaves_nothing(storage):
    def fail(folder):
        writer("half")(folder)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        make_artifact(storage, "kind", {}, {}, fail)
    assert storage.children("kind") == []


def test_of_two_attempts_the_first_to_commit_wins(storage):
    def overtaken(folder):
        make_artifact(storage, "kind", {}, {}, writer("fast"))
        return writer("slow")(folder)

    artifact = make_artifact(storage, "kind", {}, {}, overtaken)
    assert (artifact.folder / "file.txt").read_text() == "fast"
    assert set(storage.children(artifact.key)) == {artifact.manifest.attempt, "manifest.json"}


def test_damage_is_noticed(storage):
    artifact = make_artifact(storage, "kind", {}, {}, writer("whole"))
    (artifact.folder / "file.txt").write_text("other")
    storage.write(f"{artifact.key}/{artifact.manifest.attempt}/file.txt", b"other")
    with pytest.raises(SeqrecError, match=r"file\.txt is missing or damaged"):
        _ = open_artifact(storage, artifact.key).folder
    storage.write(f"{artifact.key}/manifest.json", b"{")
    with pytest.raises(SeqrecError, match=r"manifest\.json is damaged"):
        open_artifact(storage, artifact.key)


def test_an_artifact_is_hashed_again_only_once_it_has_been_touched(storage, monkeypatch):
    key = make_artifact(storage, "kind", {}, {}, writer("whole")).key
    time.sleep(0.03)
    folder = open_artifact(storage, key).folder
    hashed = []
    checksum = checksums.checksum
    monkeypatch.setattr(checksums, "checksum", lambda path: hashed.append(path) or checksum(path))
    assert open_artifact(storage, key).folder == folder and not hashed
    (folder / "file.txt").write_text("whole")
    assert open_artifact(storage, key).folder == folder and hashed


def test_a_newer_format_is_refused_by_name(storage):
    storage.swap("models/m/index.json", None, json.dumps({"format": 99}).encode())
    with pytest.raises(InputError, match="format 99"):
        Registry(storage).index("m")


def test_writers_at_once_all_get_their_own_version(storage):
    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda n: add_version(Registry(storage), f"run-{n}"), range(24)))
    assert sorted(numbers) == list(Registry(storage).index("m").versions) == list(range(1, 25))


def test_each_rollback_undoes_one_more_promotion(storage):
    registry = Registry(storage)
    for number in range(4):
        add_version(registry, f"run-{number}")
    for number in (1, 2, 2, 4):
        registry.promote(f"m@{number}", "champion", "")
    assert registry.rollback("m", "") == 2
    registry.promote("m@3", "champion", "")
    assert [registry.rollback("m", "") for _ in range(2)] == [2, 1]
    with pytest.raises(InputError, match="no earlier champion"):
        registry.rollback("m", "")
    assert (registry.resolve("m").number, registry.resolve("m@latest").number) == (1, 4)


def test_large_and_small_files_get_their_own_checksums(tmp_path):
    contents = {"small": b"1", "large": b"2" * 2**25, "empty": b""}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    expected = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
    assert folder_checksums(tmp_path, [*contents, "missing"]) == expected
