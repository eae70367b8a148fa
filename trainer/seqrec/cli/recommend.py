"""`seqrec recommend`: lists for one user, a file of users or everyone, and similar items."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from seqrec.cli.common import (
    AllowOption,
    BoostOption,
    DenyOption,
    DiversityOption,
    EncodingOption,
    ItemsOption,
    JsonOption,
    MaxPerOption,
    ModelArgument,
    NewestHistoriesOption,
    PinOption,
    QuotesOption,
    RayOption,
    ShapingOption,
    StoreOption,
    WhereOption,
    open_store,
    print_json,
    print_notes,
    print_table,
    read_shaping_flags,
    text_options,
)
from seqrec.errors import InputError

if TYPE_CHECKING:
    from seqrec.serving.batch import BatchRequest, Chunk

# `device=phone,hour=8` would otherwise be one device that nobody has, and so have no effect.
_SECOND_PAIR = re.compile(r"[,;]\s*\w+=")


def recommend(
    model: ModelArgument,
    user: Annotated[str | None, typer.Option(metavar="ID", help="For one user.")] = None,
    history: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C", help="For these items, the oldest first, after any --user's."
        ),
    ] = None,
    users: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="For a table with a user column, and any as_of or context."
        ),
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="For every stored user.")] = False,
    similar_to: Annotated[
        str | None, typer.Option(metavar="ITEM", help="The items that are most like this one.")
    ] = None,
    k: Annotated[
        int | None,
        typer.Option("-k", metavar="N", help="The length of each list: 10, or all the candidates."),
    ] = None,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Epoch seconds or ISO. Default: the newest event."),
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="A value in data.context. Repeatable."),
    ] = None,
    new_only: Annotated[
        bool, typer.Option("--new-only", help="Leave out the items that the user has had.")
    ] = False,
    candidates: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Rank these items.")
    ] = None,
    allow: AllowOption = None,
    deny: DenyOption = None,
    items: ItemsOption = None,
    where: WhereOption = None,
    max_per: MaxPerOption = None,
    boosts: BoostOption = None,
    pins: PinOption = None,
    diversity: DiversityOption = None,
    shaping: ShapingOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Give each item's sources and strongest reasons.")
    ] = False,
    encoding: EncodingOption = None,
    quotes: QuotesOption = None,
    newest_histories: NewestHistoriesOption = False,
    output: Annotated[
        str | None, typer.Option(metavar="URI", help="Write a .csv, .parquet or .xlsx file.")
    ] = None,
    ray: RayOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recommend items, in your own ids."""
    from seqrec.contracts import Answer
    from seqrec.partitions.executor import current_executor, executing
    from seqrec.partitions.ray_cluster import on_ray
    from seqrec.serving.batch import BatchRequest
    from seqrec.serving.loaded_model import LoadedModel, resolve_model
    from seqrec.serving.rule_files import RuleFiles
    from seqrec.serving.rules import RequestRules
    from seqrec.serving.user_lists import ListRequest
    from seqrec.store.locations import without_password
    from seqrec.tables.files.opening import open_table
    from seqrec.tables.side_tables.id_lists import read_users
    from seqrec.tables.writing import check_output, table_suffix
    from seqrec.telemetry.console import messages
    from seqrec.telemetry.partitions import PartitionProgress

    personal = user is not None or history is not None
    others = [users is not None, everyone, similar_to is not None]
    # A context alone stands for a visitor of whom nothing else is known.
    personal |= bool(context) and not any(others)
    if [personal, *others].count(True) != 1:
        raise InputError(
            "Say whom to recommend for: one of --user, --history, --users, --all, --similar-to."
        )
    if explain and similar_to is not None:
        raise InputError("--explain is for a user's list. Similar items go by their cosine alone.")
    if context and similar_to is not None:
        raise InputError("--context is for a user's list. Similar items go by their cosine alone.")
    values = _context_values(context or [])
    shaping_flags = read_shaping_flags(max_per, boosts, pins, diversity)
    storage = open_store(store)
    if output is not None:
        inputs = {"--users": users, "--allow": allow, "--deny": deny, "--items": items}
        check_output(output, inputs | {"--shaping": shaping}, storage)
        table_suffix(output)
    text = text_options(encoding, quotes)
    target = resolve_model(storage, model, newest_histories)
    files = RuleFiles(allow, deny, items, where, text, shaping, shaping_flags)
    with messages(quiet=True):
        loaded = LoadedModel.open(storage, target, files.read())
    rules = RequestRules(candidates=_split_ids(candidates, "--candidates"), new_only=new_only)
    typed = _split_ids(history, "--history")
    request = BatchRequest(loaded, ListRequest(rules, k, as_of, user, typed, explain, values))
    chunks: Iterable[Chunk]
    if similar_to is not None:
        chunks = [[(None, Answer(*loaded.similar(similar_to, rules, k)))]]
    elif personal:
        chunks = [[(user, request.once())]]
    elif users is not None:
        with messages(quiet=True), open_table(users) as path:
            rows = read_users(path, text, loaded.context_names)
            chunks = request.for_users(rows, without_password(users))
    else:
        chunks = request.for_everyone()

    one_list = users is None and not everyone
    executor = replace(current_executor(), on_progress=PartitionProgress("recommend", bool(ray)))
    screen = sys.stdout
    # Progress would break up lists that go to the screen.
    with messages(quiet=output is None), executing(executor), on_ray(None if one_list else ray):
        result = target.json() | _deliver(request, chunks, output, as_json, one_list, screen)
    notes = request.notes()
    if unknown := loaded.unknown_candidates(rules):
        notes.append(f"{len(unknown):,} unknown candidate(s) were left out.")
    print_notes(notes)
    if as_json:
        print_json(
            result | {"unknown_candidates": unknown, "counts": request.counts, "notes": notes}
        )


def _deliver(
    request: BatchRequest,
    chunks: Iterable[Chunk],
    output: str | None,
    as_json: bool,
    one_list: bool,
    screen: TextIO,
) -> dict[str, Any]:
    """Write or print the lists, or return them for the JSON result."""
    import polars as pl

    from seqrec.serving.loaded_model import answer_json
    from seqrec.store.locations import locate
    from seqrec.tables.writing import csv_text, write_table

    if output is not None:
        rows = write_table(request.frames(chunks), output)
        if not as_json:
            count = 1 if one_list else request.counts["lists"]
            print(f"Wrote {rows:,} rows for {count:,} list(s) to {output}", file=screen)
        return {"output": locate(output).uri, "rows": rows}
    if as_json:
        lists = [
            {"user": user, **answer_json(answer)} for chunk in chunks for user, answer in chunk
        ]
        return lists[0] if one_list else {"results": lists}
    if one_list:
        *_, frame = request.frames(chunks)
        frame = frame.select("rank", "item", "score", pl.col("^(sources|reasons)$"))
        print_table(frame.columns, frame.rows())
    else:
        screen.writelines(csv_text(request.frames(chunks)))
    return {}


def _context_values(texts: list[str]) -> dict[str, str]:
    values = {}
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not (name and sign) or _SECOND_PAIR.search(value):
            raise InputError(
                f"--context {text} cannot be read. Give each column a flag of its own, like "
                "--context device=phone --context hour=8."
            )
        if name in values:
            raise InputError(f"--context names '{name}' twice. Keep one.")
        values[name] = value
    return values


def _split_ids(text: str | None, flag: str) -> list[str] | None:
    """A flag's ids. They are read like a line of CSV, so that an id in quotes may hold a comma."""
    if text is None:
        return None
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    items = [cell.strip() for row in rows for cell in row if cell.strip()]
    if not items:
        raise InputError(f"{flag} is empty. List item ids, as in A,B,C.")
    return items
