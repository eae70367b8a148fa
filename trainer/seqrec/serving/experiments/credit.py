"""Crediting events to the lists that led to them."""

from collections.abc import Sequence

import polars as pl

from seqrec.contracts import SESSION_PREFIX

# The log writes this as the user where there was only a session.
_SESSION = SESSION_PREFIX + pl.col("session")
_IS_ANONYMOUS = pl.col("user").eq_missing(_SESSION) | pl.col("user").is_null()
_USER = pl.when(~_IS_ANONYMOUS).then("user")


def credit_lists(
    lists: pl.LazyFrame, events: pl.LazyFrame, target_types: Sequence[str], window: float
) -> pl.LazyFrame:
    """The lists without their items, and with three more columns.

    `visitor` is who saw the list: the user, or else the session. `click` says whether any event is
    credited to it, and `target` whether one of the `target_types` is. With no types they are equal.
    """
    lists = lists.with_columns(user=_USER, visitor=pl.coalesce(_USER, _SESSION))
    is_target = pl.col("type").is_in(list(target_types)) if target_types else pl.lit(True)
    events = events.drop_nulls("item").with_columns(user=_USER, target=is_target.fill_null(False))
    has_list_id = pl.col("list_id").is_not_null()
    credits = pl.concat(
        [
            _by_list_id(lists, events.filter(has_list_id)),
            _by_last_showing(lists, events.filter(~has_list_id), window),
        ]
    )
    outcomes = credits.group_by("list_id").agg(pl.col("target").any(), click=pl.lit(True))
    credited = lists.drop("items").join(outcomes, on="list_id", how="left")
    return credited.with_columns(pl.col("click", "target").fill_null(False))


def _by_list_id(lists: pl.LazyFrame, events: pl.LazyFrame) -> pl.LazyFrame:
    """An event that names a list counts if the list held its item, and was not another user's."""
    named = events.join(lists.select("list_id", "items", shown_to="user"), on="list_id")
    was_listed = pl.col("items").list.contains(pl.col("item"))
    is_same_user = (pl.col("user") == pl.col("shown_to")).fill_null(True)
    return named.filter(was_listed & is_same_user).select("list_id", "target")


def _by_last_showing(lists: pl.LazyFrame, events: pl.LazyFrame, window: float) -> pl.LazyFrame:
    """Any other event counts for the last list that showed its item to its user or session."""
    numbered = events.select("user", "session", "item", "time", "target", arrival="received")
    numbered = numbered.with_row_index("event")
    # An event after a login is tried as the user's and as the session's.
    actions = pl.concat([numbered.with_columns(visitor=each) for each in ("user", _SESSION)])
    actions = actions.drop("user", "session").drop_nulls("visitor")
    keys = ["visitor", "item"]
    showings = (
        lists.select("list_id", "visitor", "time", item="items", listed="time", arrival="shown")
        .explode("item")
        .join(actions, on=keys, how="semi")
    )
    # Clients send whole seconds, so within a second only the order of arrival tells what was first.
    timeline = pl.concat([showings, actions], how="diagonal").sort(
        pl.col("time").floor(), "arrival"
    )
    return (
        timeline.with_columns(pl.col("list_id", "listed").forward_fill().over(keys))
        .filter(pl.col("event").is_not_null(), pl.col("time") - pl.col("listed") <= window)
        .group_by("event")
        .agg(pl.col("list_id").sort_by("listed").last(), pl.col("target").first())
        .drop("event")
    )
