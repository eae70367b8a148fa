import pytest

from seqrec.errors import InputError
from seqrec.recipes.builtin import builtin_names
from seqrec.recipes.loader import check_recipe, format_recipe, read_recipe


def load(source="hstu", settings=None):
    return check_recipe(read_recipe(str(source)), settings or {}, str(source))


def from_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_text(text, encoding)
    return load(tmp_path / "mine.yaml")


@pytest.mark.parametrize("name", builtin_names())
def test_a_printed_recipe_reads_back_the_same(cli, tmp_path, name):
    recipe = load(name)
    for text in (cli("recipes", name).out, format_recipe(recipe)):
        assert from_text(tmp_path, text).spelled() == recipe.spelled()
    assert name in cli("recipes").out


@pytest.mark.parametrize(
    "name, encoder, blocks, heads",
    [
        ("hstu-paper", "hstu", 2, 1),
        ("hstu-large-paper", "hstu", 8, 2),
        ("sasrec-paper", "sasrec", 2, 1),
    ],
)
def test_the_paper_recipes_have_the_published_settings(name, encoder, blocks, heads):
    recipe = load(name)
    model, loss, train = recipe.model, recipe.loss, recipe.train
    assert (model.encoder, model.blocks, model.heads) == (encoder, blocks, heads)
    assert (model.window, model.width, model.dropout, model.temperature) == (200, 50, 0.2, 0.05)
    assert (loss.negatives, loss.negatives_from, loss.windows) == (128, "uniform", "last")
    assert (train.epochs, train.batch_size, train.learning_rate) == (101, 128, 0.001)
    left_open = {key for key, value in recipe.spelled().items() if value == "auto"}
    assert left_open == {
        "model.ranker",  # They have none.
        "data.layout",
        "data.date_order",
        "data.protocol",
        "model.time_bias",
        "train.precision",
        "train.microbatch_tokens",
        "train.warm_epochs",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_the_schema_says_and_not_what_yaml_guesses(tmp_path, encoding):
    text = "data:\r\n  columns: {user: no, item: 007}\r\ntrain.learning_rate: 1e-3\r\nmodel:\r\n"
    recipe = from_text(tmp_path, text, encoding)
    assert (recipe.data.columns.user, recipe.data.columns.item) == ("no", "007")
    assert recipe.train.learning_rate == 0.001


def test_auto_gives_a_key_back():
    assert load("hstu-paper", {"train.epochs": "auto"}).spelled()["train.epochs"] == "auto"


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"train.epocs": 3}, "Unknown key 'train.epocs'. Did you mean 'train.epochs'"),
        ({"epochs": 3}, "Did you mean 'train.epochs'"),
        ({"train.epochs.x": 3}, "Unknown key 'train.epochs.x'"),
        ({"train": 3}, "'train' is a section"),
        ({"train.epochs": "many"}, "train.epochs cannot be 'many'.*integer"),
        ({"train.epochs": True}, "train.epochs cannot be"),
        ({"train.epochs": ""}, "train.epochs cannot be empty"),
        ({"train.epochs": 0}, "greater than 0"),
        ({"train.seed": "auto"}, "train.seed cannot be 'auto'"),
        ({"train.learning_rate": "nan"}, "finite"),
        ({"data.split": "random"}, "'time' or 'leave_one_out'"),
        ({"data.holdout": "14"}, "like 14d"),
        ({"model.heads": 9, "model.width": 8}, "model.heads"),
        ({"task": "dance"}, "no task 'dance'"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        load(settings=settings)


@pytest.mark.parametrize(
    "text, message",
    [
        ("train:\n  epochs: [1\n", r"mine\.yaml is not valid YAML on line 3"),
        ("train:\n  seed: 1\n  seed: 2\n", "line 3: the key 'seed' is given twice"),
        ("", r"mine\.yaml is not a recipe"),
        ("trian:\n  seed: 1\n", r"'trian\.seed' in .*mine\.yaml\. Did you mean 'train\.seed'"),
        ("a: &a {b: *a}\n", r"mine\.yaml"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)
