"""`seqrec predict`."""

import sys
from typing import Annotated

import typer

from seqrec.cli.common import (
    JsonOption,
    ModelArgument,
    NewestHistoriesOption,
    StoreOption,
    output_uri,
    print_json,
)


def predict(
    model: ModelArgument,
    inputs: Annotated[
        str,
        typer.Option("--input", metavar="URI", help="For ratings, a table of user and item."),
    ],
    output: Annotated[
        str | None,
        typer.Option(metavar="URI", help="Write a .csv, .parquet or .xlsx file. Default: print."),
    ] = None,
    newest_histories: NewestHistoriesOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict for each input of a file, in its order."""
    from seqrec.serving.answers import Loaded, find_target
    from seqrec.serving.predicting import Prediction
    from seqrec.serving.rule_files import StandingRules
    from seqrec.store.storage import open_storage
    from seqrec.tables.writing import write_table

    storage = open_storage(store)
    target = find_target(storage, model, newest_histories)
    prediction = Prediction(Loaded.open(storage, target, StandingRules()))
    frames = prediction.of_file(inputs)
    result: dict[str, object] = {"model": target.name, "model_version": target.version}
    if output is not None:
        rows = write_table(frames, output)
        result |= {"output": output_uri(output), "rows": rows}
        if not as_json:
            print(f"Wrote {rows:,} rows to {output}")
    elif as_json:
        result["outputs"] = [row for frame in frames for row in frame.to_dicts()]
    else:
        for index, frame in enumerate(frames):
            print(frame.write_csv(include_header=index == 0), end="")
    for note in prediction.notes():
        print(f"Note: {note}", file=sys.stderr)
    if as_json:
        print_json(result | {"notes": prediction.notes()})
