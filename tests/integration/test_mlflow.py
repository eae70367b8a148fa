"""MLflow from the pipeline, with the store in S3."""

import mlflow
import pytest

import seqrec
from integration.test_steps import pods  # noqa: F401


@pytest.mark.lengthy
def test_the_register_step_mirrors_the_model_with_its_secret(pods, tmp_path, monkeypatch):  # noqa: F811
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    pods._secret["MLFLOW_TRACKING_URI"] = uri
    pods.run(name="shop")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    lists = mlflow.pyfunc.load_model("models:/shop/1").predict({"user": ["person-1"]})
    ours = seqrec.load("shop@1", pods.store).recommend("person-1")
    assert lists["item"].to_list() == ours.items
