import gzip
import re
from pathlib import Path

import pytest

from helpers import save, walks
from seqrec.errors import InputError
from seqrec.recipes.generative_recommenders import convert
from seqrec.recipes.loader import check_recipe, read_recipe

SHARED = """\
# A comment = with a sign in it.
import some.module.that_is_not_there
train_fn.num_epochs = 3
train_fn.weight_decay = 0  # none
train_fn.sampling_strategy = 'local'
train_fn.item_l2_norm = True
train_fn.random_seed = 0
"""


def published(data, encoder, window, width, dropout, negatives, epochs, blocks, heads):
    scope = f"{encoder.lower()}_encoder"
    values = {
        "train_fn.dataset_name": data,
        "train_fn.main_module": encoder,
        "train_fn.max_sequence_length": window,
        "train_fn.item_embedding_dim": width,
        "train_fn.dropout_rate": dropout,
        "train_fn.num_negatives": negatives,
        "train_fn.num_epochs": epochs,
        f"{scope}.num_blocks": blocks,
        f"{scope}.num_heads": heads,
        "hstu_encoder.dqk": width // heads,
        "hstu_encoder.dv": width // heads,
        "hstu_encoder.linear_dropout_rate": dropout,
        "sasrec_encoder.ffn_hidden_dim": width,
        "sasrec_encoder.ffn_dropout_rate": dropout,
    }
    return SHARED + "".join(f"{key} = {value!r}\n" for key, value in values.items())


def load(text, name="theirs.gin", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return check_recipe(read_recipe(name), {}, name)


@pytest.mark.parametrize(
    "name, settings",
    [
        ("hstu-paper", ("ml-1m", "HSTU", 200, 50, 0.2, 128, 101, 2, 1)),
        ("sasrec-paper", ("ml-1m", "SASRec", 200, 50, 0.2, 128, 101, 2, 1)),
        ("hstu-ml20m", ("ml-20m", "HSTU", 200, 256, 0.2, 128, 101, 4, 4)),
        ("hstu-large-ml20m", ("ml-20m", "HSTU", 200, 256, 0.2, 128, 101, 16, 8)),
        ("sasrec-ml20m", ("ml-20m", "SASRec", 200, 256, 0.2, 128, 101, 4, 4)),
        ("hstu-books", ("amzn-books", "HSTU", 50, 64, 0.5, 512, 201, 4, 4)),
        ("hstu-large-books", ("amzn-books", "HSTU", 50, 64, 0.5, 512, 201, 16, 8)),
        ("sasrec-books", ("amzn-books", "SASRec", 50, 64, 0.5, 512, 201, 4, 4)),
    ],
)
def test_the_published_settings_give_the_built_in_recipe(name, settings):
    theirs, ours = load(published(*settings)), check_recipe(read_recipe(name), {}, name)
    model = ours.model
    implied = {
        "model.query_width": model.width // model.heads,
        "model.value_width": model.width // model.heads,
        "model.feed_forward": model.width,
        "model.block_dropout": model.dropout,
    }
    free = "train.validate_every", "train.validation_sample", "train.snapshot_every"
    for key, value in theirs.spelled().items():
        if key not in (*free, "train.precision", "train.report_every", "train.decay_vectors"):
            assert value in (ours.spelled()[key], implied.get(key, ...)), key


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("train_fn.user_embedding_norm = 'layer_norm'", {"model.output_norm": "layer"}),
        ("train_fn.loss_module = 'BCELoss'", {"loss.kind": "bce"}),
        ("train_fn.sampling_strategy = 'in-batch'", {"loss.negatives_from": "in_batch"}),
        ("train_fn.positional_sampling_ratio = .5", {"loss.keep_events": 0.5}),
        ("train_fn.l2_norm_eps = 1e-3", {"model.item_norm_eps": 0.001}),
        ("train_fn.enable_tf32 = True", {"train.tf32": True}),
        ("train_fn.main_module_bf16 = True", {"train.precision": "bfloat16"}),
        ("train_fn.loss_activation_checkpoint = True", {"train.activation_checkpointing": True}),
        ("train_fn.local_batch_size = 7", {"train.batch_size": 7}),
        ("train_fn.learning_rate = 2e-4", {"train.learning_rate": 0.0002}),
        ("a.module.train_fn.num_warmup_steps = 9", {"train.warmup_updates": 9}),
        ("train_fn.save_ckpt_every_n = 2", {"train.snapshot_every": 2}),
        ("train_fn.eval_interval = 40", {"train.report_every": 40, "train.validate_every": 1}),
        ("train_fn.eval_interval = 40", {"train.validate_every_updates": None}),
        ("train_fn.weight_decay = 0.1", {"train.weight_decay": 0.1, "train.decay_vectors": True}),
        (
            "train_fn.full_eval_every_n = 5\ntrain_fn.partial_eval_num_iters = 3\n"
            "train_fn.eval_batch_size = 10",
            {"train.full_validation_every": 5, "train.validation_sample": 30},
        ),
        ("sasrec_encoder.ffn_activation_fn = 'gelu'", {"model.activation": "gelu"}),
        (
            "train_fn.main_module = 'HSTU'\nhstu_encoder.enable_relative_attention_bias = False\n"
            "hstu_encoder.dv = 3",
            {"model.position_bias": False, "model.time_bias": False, "model.value_width": 3}
            | {"model.query_width": 64, "model.block_dropout": 0},
        ),
        (
            "train_fn.interaction_module_type = 'MoL'\ntrain_fn.temperature = 1\n"
            "train_fn.top_k_method = 'MoLBruteForceTopK'\n"
            "create_mol_interaction_module.temperature = 0.1\n"
            "create_mol_interaction_module.item_dot_product_groups = 3",
            {"model.head": "mixture", "model.temperature": 0.1, "model.mixture.keys": 3},
        ),
    ],
)
def test_a_key_is_carried_over(lines, expected):
    assert expected.items() <= load(SHARED + lines).spelled().items()


@pytest.mark.parametrize(
    "lines, said",
    [
        ("train_fn.local_batch_size = 7", "train.batch_size to 7 times their number"),
        ("train_fn.eval_interval = 40", "eval_interval .* selects nothing"),
        ("train_fn.sampling_strategy = 'in-batch'", "sampling_strategy .* log-Q"),
        ("train_fn.positional_sampling_ratio = .5", "positional_sampling_ratio .* only to ml-1m"),
        ("train_fn.main_module_bf16 = True", "main_module_bf16 .* stay in float32"),
        ("train_fn.loss_activation_checkpoint = True", "loss_activation_checkpoint .* blocks"),
        ("train_fn.save_ckpt_every_n = 2", "save_ckpt_every_n .* from 0"),
        ("train_fn.full_eval_every_n = 5", "full_eval_every_n .* one fixed sample"),
        ("train_fn.eval_batch_size = 5", "eval_batch_size has no effect"),
        ("train_fn.interaction_module_type = 'MoL'", "temperature .* gate"),
        ("create_mol_interaction_module.item_dropout_rate = .1", "rate has no effect.* no dropout"),
    ],
)
def test_a_key_that_differs_here_says_how_when_it_applies(lines, said):
    def says(text):
        return any(re.search(said, note) for note in convert(text, "theirs.gin")[1])

    assert says(SHARED + lines) and not says(SHARED)


def test_a_default_that_differs_here_says_so_too():
    notes = convert("train_fn.num_epochs = 3", "theirs.gin")[1]
    named = {note.split()[0].partition(".")[2] for note in notes}
    assert {"local_batch_size", "num_negatives", "sampling_strategy", "ffn_dropout_rate"} <= named


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved_and_named(encoding):
    saved = SHARED.replace("\n", " \r\n\t")
    assert load(saved, "config.txt", encoding).spelled() == load(SHARED).spelled()


@pytest.mark.parametrize(
    "line, message",
    [
        ("train_fn.num_epochs = open('made', 'w')", "Line 8 of theirs.gin"),
        ("train_fn.num_epochs = %EPOCHS", "macro"),
        ("include 'other.gin'", "include"),
        ("train_fn.num_epoch = 3", "line 8 .* Did you mean 'train_fn.num_epochs'"),
        ("train_fn.num_epochs = '3'", "cannot be '3'. Give a value like 101"),
        ("train_fn.num_epochs = 0", "train.epochs in theirs.gin cannot be"),
        ("train_fn.main_module = 'GRU'", "'HSTU' or 'SASRec'"),
        ("hstu_encoder.concat_ua = True", "Give False"),
        ("create_mol_interaction_module.gating_item_fn = False", "Give True"),
        ("create_mol_interaction_module.temperatur = 1", "Did you mean"),
    ],
)
def test_what_cannot_be_carried_over_is_named_and_never_run(line, message):
    with pytest.raises(InputError, match=message):
        load(SHARED + line)
    assert not Path("made").exists()


def test_a_config_runs_on_amazons_raw_ratings_and_prints_as_the_same_recipe(cli):
    text = published("amzn-books", "HSTU", 10, 16, 0.1, 16, 12, 1, 2) + (
        "hstu_encoder.dqk = 5\ntrain_fn.learning_rate = 0.02\ntrain_fn.local_batch_size = 32\n"
        "train_fn.l2_norm_eps = 1e-4\ntrain_fn.positional_sampling_ratio = 0.9\n"
        "train_fn.gr_output_length = 10\ncreate_data_loader.num_workers = 8\n"
    )
    theirs = load(text)
    rows = [*walks().rows(), *[("person-0", "rare", 10**9)] * 4, *[("brief", "i1", 10**9)] * 4]
    rows += [("brief", "rarer", 10**9)]
    raw = "".join(f"{user},{item},5.0,{time}\n" for user, item, time in rows)
    Path("ratings_Books.csv.gz").write_bytes(gzip.compress(raw.encode()))
    header = "--set=data.header=user,item,rating,time"
    done = cli("run", "theirs.gin", "--data", "ratings_Books.csv.gz", header, "--json")
    assert done.json["model"] == "theirs" and done.json["metrics"]["test"]["ndcg@10"] > 0.7
    assert done.json["rows"]["dropped"] == {"item below data.core": 5, "user below data.core": 4}
    printed = cli("recipes", "theirs.gin")
    for said in (done.err, printed.err):
        assert "gr_output_length has no effect" in said and "num_workers has no effect" in said
        assert "local_batch_size is for each worker" in said
    assert load(printed.out, "mine.yaml").spelled() == theirs.spelled()


def test_the_folder_of_movielens_20m_is_read(cli):
    Path("ml-20m").mkdir()
    events = walks().rename({"user": "userId", "item": "movieId", "time": "timestamp"})
    save(events.with_columns(rating=3.5), Path("ml-20m/ratings.csv"))
    for name in ("movies", "tags", "links", "genome-scores"):
        Path(f"ml-20m/{name}.csv").write_text("movieId,other\n1,a\n")
    result = cli("ingest", "hstu-ml20m", "--data", "ml-20m", "--json").json
    assert result["data"]["events"] == len(events)
