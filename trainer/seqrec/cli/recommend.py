"""`seqrec recommend`."""

from __future__ import annotations

import csv
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqrec.cli.common import JsonOption, ModelArgument, StoreOption, print_json, print_table
from seqrec.errors import InputError

if TYPE_CHECKING:
    import polars as pl


def recommend(
    model: ModelArgument,
    user: Annotated[str | None, typer.Option(metavar="ID", help="For one user.")] = None,
    history: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="For these items, the oldest first.")
    ] = None,
    users: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="For a table with a user column, and perhaps as_of."),
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="For every stored user.")] = False,
    k: Annotated[int, typer.Option("-k", metavar="N", help="The length of each list.")] = 10,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Epoch seconds or ISO. Default: the newest event."),
    ] = None,
    new_only: Annotated[
        bool, typer.Option("--new-only", help="Leave out the items that the user has had.")
    ] = False,
    output: Annotated[
        str | None, typer.Option(metavar="URI", help="Write a .csv or .parquet file.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recommend items, in your own ids."""
    from seqrec.serving.answers import Question, load_version, requests_for
    from seqrec.store.locations import in_s3, local_path
    from seqrec.tables.files import file_at, opened
    from seqrec.tables.users import read_users
    from seqrec.tables.writing import write_table

    if sum(choice is not None for choice in (user, history, users)) + everyone != 1:
        raise InputError(
            "Say whom to recommend for, with one of --user, --history, --users, --all."
        )
    loaded = load_version(model, store)
    question = Question(loaded, k, as_of, new_only)
    answers: Iterable[pl.DataFrame]
    if history is not None:
        answers = [question.for_history(_typed_items(history))]
    elif user is not None:
        answers = question.for_users(requests_for([user]))
    elif users is not None:
        with opened(file_at(users)) as path:
            answers = question.for_users(read_users(path))
    else:
        answers = question.for_users(None)
    one = user is not None or history is not None

    result: dict[str, Any] = {"model": loaded.name, "model_version": loaded.version}
    if output is not None:
        uri = output if in_s3(output) else local_path(output).absolute().as_uri()
        result |= {"output": uri, "rows": write_table(map(question.rows, answers), output)}
        if not as_json:
            count = question.counts["lists"]
            print(f"Wrote {result['rows']:,} rows for {count:,} list(s) to {output}")
    elif as_json:
        lists = [_json_list(answer) for chunk in answers for answer in chunk.iter_rows(named=True)]
        result |= lists[0] if one else {"results": lists}
    else:
        _print_rows(map(question.rows, answers), one)
    for note in question.notes():
        print(f"Note: {note}", file=sys.stderr)
    if as_json:
        print_json(result | {"counts": question.counts, "notes": question.notes()})


def _typed_items(history: str) -> list[str]:
    """Read like a line of CSV, so that an id in quotes may hold a comma."""
    rows = csv.reader(history.splitlines(), skipinitialspace=True)
    items = [cell.strip() for row in rows for cell in row if cell.strip()]
    if not items:
        raise InputError("--history is empty. List item ids, the oldest first, as in A,B,C.")
    return items


def _json_list(answer: dict[str, Any]) -> dict[str, Any]:
    from seqrec.tables.times import format_time

    pairs = zip(answer["item"], answer["score"], strict=True)
    return {
        "user": answer["user"],
        "as_of": format_time(answer["as_of"]),
        "items": [{"item": item, "score": score} for item, score in pairs],
        **{name: answer[name] for name in ("known_user", "popular", "unknown_items")},
    }


def _print_rows(chunks: Iterable[pl.DataFrame], one: bool) -> None:
    """One list as a table, and many as CSV."""
    for index, rows in enumerate(chunks):
        if one:
            print_table(["rank", "item", "score"], rows.select("rank", "item", "score").rows())
        else:
            print(rows.write_csv(include_header=index == 0), end="")
