import gc
import os
import sys
import uuid

import boto3
import pytest
import torch
from hypothesis import settings

import seqrec
import services
from helpers import QUICK, Outcome, save, walks
from processes import Process
from seqrec.cli.main import main
from seqrec.store.backends.storage import open_storage

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a real account, store, cluster, tracker or Pushgateway.
_OUTSIDE = ("AWS_", "GOOGLE_", "AZURE_", "PYICEBERG_", "PG", "MLFLOW_", "SEQREC_", "KUBE", "KF_")
for name in list(os.environ):
    if name.startswith(_OUTSIDE) and "_TEST_" not in name:
        del os.environ[name]
os.environ |= dict.fromkeys(
    ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"), os.devnull
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_collection_finish():
    # Otherwise every full collection walks all that torch, kfp and the rest have imported.
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQREC_CACHE", str(tmp_path_factory.mktemp("cache")))
    torch.manual_seed(0)


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["seqrec", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def start():
    """Starts processes, and ends whatever is left of them after the test."""
    started = []

    def call(*command, **environment):
        started.append(Process(command, **environment))
        return started[-1]

    yield call
    for process in started:
        process.kill_all()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with services.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with services.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="session")
def _s3_server(request):
    """MinIO, unless SEQREC_TEST_S3 is `seaweedfs`."""
    return request.getfixturevalue(os.environ.get("SEQREC_TEST_S3", "minio"))


@pytest.fixture(scope="session")
def _s3_client(_s3_server):
    """Shared, because making one takes longer than most tests of S3."""
    session = boto3.Session(services.KEY_ID, services.SECRET)
    return session.client("s3", endpoint_url=_s3_server.url)


@pytest.fixture
def s3(_s3_server, _s3_client, monkeypatch):
    for name, value in services.s3_environment(_s3_server).items():
        monkeypatch.setenv(name, value)
    return _s3_client


@pytest.fixture
def bucket(s3):
    """The name of a new bucket."""
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name)
    return name


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.integration)])
def store(request, tmp_path):
    """A store of each kind, as a URI."""
    if request.param == "local":
        return (tmp_path / "store").as_uri()
    return f"s3://{request.getfixturevalue('bucket')}/a store"


@pytest.fixture
def storage(store):
    return open_storage(store)


@pytest.fixture
def log(tmp_path):
    return save(walks(), tmp_path / "log.csv")


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A store with one model, `shop`, which tests only read."""
    folder = tmp_path_factory.mktemp("shop")
    events = walks()
    odd = walks(users=3, seed=1).with_columns(user=events["user"].head(42))
    odd = odd.with_columns(
        odd["user"].replace({"person-0": "007", "person-1": "7", "person-2": "NA"})
    )
    data = save(events.vstack(odd), folder / "log.csv")
    settings = QUICK | {"train.epochs": 20}
    result = seqrec.run(
        data=data, store=folder / "store", name="shop", settings=settings, quiet=True
    )
    return {"store": folder / "store", "events": events.vstack(odd), "result": result}
