"""The lists that the Python API returns, which a notebook shows as tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from seqrec.contracts import Explanation
from seqrec.serving.batch import explanation_cells


@dataclass(frozen=True)
class Ranked:
    """A list of items with their scores."""

    items: list[str]
    """Best first. Fewer than k when the allowed items run out."""
    scores: list[float]
    """The model's own. They need not fall along a list with boosts, pins or diversity."""

    def _repr_html_(self) -> str:
        header, *rows = self._rows()
        body = "".join(_html_row("td", row) for row in rows)
        return (
            f"<table><caption>{escape(self._caption())}</caption>"
            f"<thead>{_html_row('th', header)}</thead><tbody>{body}</tbody></table>"
        )

    def _caption(self) -> str:
        return f"{len(self.items):,} item(s)"

    def _rows(self) -> list[list[object]]:
        rows: list[list[object]] = [["rank", "item", "score"]]
        for rank, (item, score) in enumerate(zip(self.items, self.scores, strict=True), 1):
            rows.append([rank, item, f"{score:.4f}"])
        return rows


@dataclass(frozen=True)
class Recommendation(Ranked):
    """A list for one user or history, with what the model knew of them."""

    as_of: str
    known_user: bool
    popular: bool
    """There was no history to go on, so these are the most popular items."""
    unknown_items: int
    """Events of the history that were skipped, because the model does not know their items."""
    unknown_candidates: list[str]
    unknown_pins: list[str]
    explanations: list[Explanation] | None
    """One for each item, with `explain=True`."""

    def _caption(self) -> str:
        facts = {
            "the user is unknown": not self.known_user,
            "there was no history to go on": self.popular,
            f"{self.unknown_items:,} unknown item(s) in the history": self.unknown_items,
            f"{len(self.unknown_candidates):,} unknown candidate(s)": self.unknown_candidates,
            f"{len(self.unknown_pins):,} unknown pin(s)": self.unknown_pins,
        }
        notes = [words for words, holds in facts.items() if holds]
        return "; ".join([f"As of {self.as_of}", *notes])

    def _rows(self) -> list[list[object]]:
        rows = super()._rows()
        if self.explanations is None:
            return rows
        more = [("sources", "reasons"), *map(explanation_cells, self.explanations)]
        return [[*row, *cells] for row, cells in zip(rows, more, strict=True)]


def _html_row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
