import json
from pathlib import Path

import pytest
from kfp import components, local

from helpers import QUICK, walks
from kfp_backend import PIPELINE
from seqrec.launch.placement import write_pairs


# The local runner warns that it has no use for images and resources.
@pytest.mark.filterwarnings("ignore:Task .* have no effect", "ignore:You may be att")
@pytest.mark.parametrize("nights", [1, pytest.param(2, marks=pytest.mark.lengthy)])
def test_the_committed_pipeline_registers_and_trains_again_on_new_data(cli, s3, bucket, nights):
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root="outputs")
    pipeline, store = components.load_component_from_file(PIPELINE), f"s3://{bucket}/store"
    for night in range(nights):
        s3.put_object(Bucket=bucket, Key="log.csv", Body=walks(seed=night).write_csv())
        data, settings = f"s3://{bucket}/log.csv", write_pairs(QUICK)
        pipeline(
            data=data,
            store=store,
            name="1.10",
            settings=settings,
            launcher="inline",
            no_promote="yes" if night else "",
            publish=f"s3://{bucket}/lists.csv",
            publish_options="k=3",
            keep="5",
        )
    models = cli("models", "list", "--store", store, "--json").json["models"]
    assert [(each["model"], each["version"]) for each in models] == [("1.10", 1), ("1.10", 2)][
        :nights
    ]
    assert [each["aliases"] for each in models] == [["champion"], []][:nights]
    assert s3.get_object(Bucket=bucket, Key="lists.csv")["Body"].read().count(b"\n") == 1 + 3 * 120
    assert len({json.dumps(each["metrics"]) for each in models}) == nights
    outputs = Path("outputs")
    assert all("<h1>" in path.read_text() for path in outputs.rglob("report") if path.is_file())
    assert len(list(outputs.rglob("model/served.safetensors"))) == nights
    logged = "".join(path.read_text() for path in outputs.rglob("evaluate/executor_output.json"))
    assert all(f'"test ndcg@10": {each["metrics"]["test"]["ndcg@10"]}' in logged for each in models)
