"""What a nightly run does once its version is registered, whether or not that was held."""

from collections.abc import Mapping
from dataclasses import dataclass

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.launch.placement import read_keep, read_pairs
from seqrec.serving.publishing import Publication
from seqrec.stages.retention import apply_retention
from seqrec.stages.run import Run


@dataclass(frozen=True)
class Afterwards:
    """Both can be done again, so a retry of the register stage repeats them."""

    publication: Publication | None = None
    keep: int | None = None

    def __post_init__(self) -> None:
        if self.keep is not None and (not isinstance(self.keep, int) or self.keep < 1):
            raise InputError(f"keep cannot be {self.keep!r}. Give a whole number of at least 1.")

    @classmethod
    def of_parameters(cls, parameters: Mapping[str, str]) -> "Afterwards":
        options = read_pairs(parameters["publish_options"], "publish_options")
        return cls(Publication.of(parameters["publish"], options), read_keep(parameters["keep"]))

    def perform(self, run: Run) -> Json:
        result: Json = {}
        if self.publication:
            result["published"] = self.publication.publish(run.storage, run.record.name)
        if self.keep:
            result["retention"] = apply_retention(run.storage, run.record.name, self.keep)
        return result
