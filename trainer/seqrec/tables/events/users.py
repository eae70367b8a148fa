"""Who the user of each event is, decided once for the whole log.

A row may have three ids: a person's, an anonymous one (a cookie or a device) and a session's. The
last two are *stand-ins*: they serve as the user where there is no person. A *placeholder* is a
word like `guest` that an export writes where it has no id.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from seqrec.tables.columns import means_missing
from seqrec.tables.partitioned import COUNT, PartitionedFrame

PERSON = "person"
ANONYMOUS = "anonymous"
SESSION = "session"
STAND_INS = (ANONYMOUS, SESSION)

_PLACEHOLDER = (
    r"(?i)^[\s(<\[{]*((guest|anon|anonymous|unknown|walk[ _-]?in)([ _-]?(user|customer))?"
    r"|not[ _-]?(set|logged[ _-]?in)|null|nil|none|false|-1|0[0-]*)?[\s)>\]}]*$"
)
# Fewer rows than this show nothing about a share.
_LEAST_ROWS = 10
_LARGE_SHARE = 0.05
_FAR_MORE = 3
_FEW_LOGGED_IN = 1 / 3
# One id with this share of the rows, and so many times the median user's, is seldom one person.
_GIANT_SHARE = 0.25
_GIANT_TIMES = 10


def is_placeholder(ids: pl.Expr) -> pl.Expr:
    """Whether an id is spelt like a placeholder. It is one only if it has a large share."""
    return means_missing(ids) | ids.str.contains(_PLACEHOLDER)


def prefixed(kind: str, ids: pl.Expr) -> pl.Expr:
    """Stand-ins' ids in a form that no person's has, like `session:17`."""
    return f"{kind}:" + ids


@dataclass(frozen=True)
class UserChoice:
    """The user of each row, null where there is none, and what to tell the operator about it."""

    user: pl.Expr
    may_lack: bool
    """Whether some rows may have no user."""
    warnings: list[str] = field(default_factory=list)


def choose_users(
    rows: PartitionedFrame, names: Mapping[str, str], keep_placeholders: bool
) -> UserChoice:
    """`rows` has a column for each kind of id in `names`, which gives the files' name for it."""
    columns: list[_IdColumn] = []
    for kind, name in names.items():
        columns.append(_IdColumn(rows, kind, name, keep_placeholders))
        if columns[-1].share == 1:
            break
    warnings = [warning for each in columns for warning in each.warnings]
    columns = [each for each in columns if each.share] or columns[:1]
    if _has_few_logins(rows, columns):
        person = columns.pop(0)
        warnings.append(
            f"Only {person.share:.1%} of the rows have a user in '{person.name}', so the users are "
            f"taken from '{columns[0].name}'. To keep only those rows, set "
            f"data.columns.user={person.name}."
        )
        columns[0].fall_back_on(person)
    user = columns[0].ids
    taken = columns[0].distinct
    for each in columns[1:]:
        (count,) = rows.totals((user.is_null() & each.ids.is_not_null()).sum())
        if count:
            warnings.append(
                f"{count:,} rows have no user, and '{each.name}' stands in for it. To drop them "
                f"instead, set data.columns.{each.kind}=none."
            )
            user = pl.coalesce(user, each.apart_from(taken))
            taken = pl.concat([taken, each.distinct])
    return UserChoice(user, all(each.share < 1 for each in columns), warnings)


class _IdColumn:
    """One kind of id throughout the log, with its placeholders taken out."""

    def __init__(
        self, rows: PartitionedFrame, kind: str, name: str, keep_placeholders: bool
    ) -> None:
        self.kind = kind
        self.name = name
        self.warnings: list[str] = []
        counts = rows.counts("counting users", kind).rename({kind: "id", COUNT: "rows"})
        total = int(counts["rows"].sum())
        counts = counts.drop_nulls()
        placeholders = [] if keep_placeholders else self._placeholders(counts, total)
        counts = counts.filter(~pl.col("id").is_in(placeholders))
        self.ids = pl.col(kind)
        if placeholders:
            self.ids = pl.when(~self.ids.is_in(placeholders)).then(self.ids)
        self.distinct = counts["id"]
        self.share = int(counts["rows"].sum()) / total if total else 1

    def fall_back_on(self, other: "_IdColumn") -> None:
        self.ids = pl.coalesce(self.ids, other.ids)
        self.distinct = pl.concat([self.distinct, other.distinct])

    def apart_from(self, taken: pl.Series) -> pl.Expr:
        """The ids, with a prefix on those that are taken and on numbers, which may yet be."""
        clashes = self.distinct.filter(self.distinct.is_in(taken.implode()))
        unsafe = self.ids.str.contains(r"^-?\d+$") | self.ids.is_in(clashes.implode())
        return pl.when(unsafe).then(prefixed(self.kind, self.ids)).otherwise(self.ids)

    def _placeholders(self, counts: pl.DataFrame, total: int) -> list[str]:
        suspect = is_placeholder(pl.col("id"))
        busiest, typical = (
            counts.filter(~suspect)
            .select(busiest=pl.max("rows"), typical=pl.median("rows"))
            .fill_null(0)
            .row(0)
        )
        if busiest > max(_GIANT_SHARE * total, _GIANT_TIMES * typical):
            self.warnings.append(
                f"One id in '{self.name}' has {busiest / total:.1%} of the rows. If it stands for "
                "guests or is a bot's, leave it out with data.where."
            )
        words = counts.filter(suspect).sort("id")
        words = words.group_by(word=pl.col("id").str.to_lowercase(), maintain_order=True).agg(
            "id", pl.sum("rows")
        )
        is_numbered = counts["id"].str.contains(r"^0*[1-9]$").any()
        found = []
        for word, spellings, rows in words.rows():
            large = rows > _FAR_MORE * busiest
            # In a log that is numbered from 0, user 0 may well be the busiest.
            if not (word.isdigit() and is_numbered):
                large |= rows >= _LARGE_SHARE * total and rows > _FAR_MORE * typical
            if large and rows >= _LEAST_ROWS:
                found += spellings
                self.warnings.append(
                    f"'{spellings[0]}' has {rows / total:.1%} of the rows in '{self.name}', so it "
                    "is taken for a placeholder and not for a user. If it is one, set "
                    "data.keep_placeholders=true."
                )
        kept = words.filter(pl.col("word") != "na", ~pl.col("id").list.first().is_in(found))
        if kept.select(means_missing(pl.col("word")).any()).item():
            self.warnings.append(
                f"A few ids in '{self.name}' are words like NULL, and each word counts as one "
                "user. If they stand for empty cells, leave them out with data.where."
            )
        return found


def _has_few_logins(rows: PartitionedFrame, columns: list[_IdColumn]) -> bool:
    """Then most people's events would be split between their login and their anonymous id."""
    if [each.kind for each in columns[:2]] != [PERSON, ANONYMOUS]:
        return False
    person, anonymous = columns[:2]
    if person.share >= _FEW_LOGGED_IN:
        return False
    # Such as the events that a server sends. They keep their person, if no visitor has that id.
    logins = rows.filter(person.ids.is_not_null())
    lone, total = logins.totals(anonymous.ids.is_null().sum(), pl.len())
    clashes = person.distinct.is_in(anonymous.distinct.implode()).any()
    return not lone or (lone < total / 2 and not clashes)
