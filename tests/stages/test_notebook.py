import json
import pickle
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import polars as pl
import pytest
import yaml
from nbclient import NotebookClient

import seqrec
import stars
from helpers import QUICK, ROOT, save, walks
from seqrec import InputError
from seqrec.store.locations import local_path

ITEMS = pl.DataFrame({"item": [f"i{n}" for n in range(60)], "price": range(60)})


def run(data, **arguments):
    settings = QUICK | arguments.pop("settings", {})
    return seqrec.run("hstu", data, name="shop", settings=settings, quiet=True, **arguments)


def scratch_files():
    return list(Path("seqrec-store/.scratch").iterdir())


def test_a_file_and_every_kind_of_frame_give_one_model():
    events = walks()
    kinds = [save(events, Path("log.csv")), events.lazy(), events.to_pandas(), events.to_arrow()]
    lists = []
    for number, data in enumerate(kinds):
        run(data, store=f"store-{number}")
        lists.append(seqrec.load("shop@1", f"store-{number}").recommend_many())
    assert len(lists[0]) == 1200
    assert all(each.equals(lists[0]) for each in lists[1:])


def test_frames_are_cached_by_their_content_and_leave_no_copy(cli):
    sides = {"data": {"item_table": ITEMS.to_pandas().set_index("item"), "retired": ITEMS[:1]}}
    publishing = {"publish": "lists.parquet", "publish_options": {"deny": ITEMS[1:2]}}
    first = run(walks(), settings=sides, run_id="first", **publishing)
    assert first["promoted"] and first["files"][0]["path"] == "frame://data"
    listed = set(pl.read_parquet("lists.parquet")["item"])
    assert len(listed) > 20 and not listed & {"i0", "i1"}
    again = run(walks(), settings=sides)
    assert (again["version"], again["parts"]) == (1, {"parsed": 0, "reused": 1})
    sides["data"]["retired"] = ITEMS[:2]
    assert run(walks(), settings=sides)["version"] == 2
    with pytest.raises(InputError, match="frame://data has changed"):
        run(walks(seed=1), settings=sides | {"data.retired": ITEMS[:1]}, run_id="first")
    assert not scratch_files()
    cli("ingest", "--run-id", "first").refused("frame://data was a data frame")


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (walks().drop("item"), {}, "No item column was found in frame://data"),
        (walks().clear(), {}, "frame://data holds no events"),
        (walks(), {"data.item_table": ITEMS.drop("item")}, "frame://data.item_table has no 'item'"),
        (walks(), {"data.ready": "_SUCCESS"}, "no _SUCCESS lies beside it"),
        (walks().to_dicts(), {}, "data cannot be a list"),
    ],
)
def test_a_wrong_frame_is_named_and_leaves_no_copy(data, settings, message):
    with pytest.raises(InputError, match=message):
        run(data, settings=settings)
    assert not list(Path().rglob("frame.parquet"))


def test_a_warning_names_the_frame(capsys):
    run(walks(), settings={"data.item_table": ITEMS.vstack(ITEMS[:1]), "model.blend": False})
    warnings = capsys.readouterr().err
    assert "frame://data.item_table" in warnings and ".scratch" not in warnings


def test_a_frame_in_the_recipes_place_is_refused():
    with pytest.raises(InputError, match="The recipe comes first"):
        seqrec.run(walks())


def test_another_task_takes_a_frame_too():
    ratings = stars.ratings()
    result = seqrec.run("gcmc", ratings.to_pandas(), settings=stars.SETTINGS, quiet=True)
    assert result["rows"]["kept"] == len(ratings)
    assert "rmse" in Page(result._repr_html_()).text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = {}
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] = dict(attrs)

    def handle_data(self, data):
        self.text += data


def test_a_result_shows_its_figures_and_a_report_without_events(shop):
    result = pickle.loads(pickle.dumps(shop["result"]))
    result["findings"] = ['<script>alert("$x$")</script>']
    page = Page(result._repr_html_())
    assert f"{result['metrics']['test']['ndcg@10']:.4f}" in page.text
    assert result["findings"][0] in page.text and "script" not in page.tags
    assert "sandbox" in page.tags["iframe"]
    report = Page(page.tags["iframe"]["srcdoc"]).text
    assert "Learning curves" in report and "Samples" not in report
    assert "Samples" in local_path(result["report"]).read_text()


def test_a_result_is_still_a_plain_dictionary_to_json_and_yaml(shop):
    result = shop["result"]
    assert json.loads(json.dumps(result)) == yaml.safe_load(yaml.safe_dump(result)) == result


def test_the_example_notebook_goes_from_a_frame_to_lists_and_a_plot(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook = nbformat.read(ROOT / "examples" / "quickstart.ipynb", as_version=4)
    NotebookClient(notebook, startup_timeout=300).execute()
    _, result, lists, plot = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "is the champion" in Page(result[-1].data["text/html"]).text
    assert "shape: (6, 5)" in lists[-1].data["text/plain"]
    assert "image/png" in plot[-1].data
