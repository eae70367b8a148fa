"""What a nightly run does once its version is registered, whether or not that was held."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from seqrec.contracts import Json
from seqrec.errors import InputError
from seqrec.launch.kubernetes.placement import read_keep, read_pairs
from seqrec.recipes.loader import is_recipe_file
from seqrec.serving.publishing import Publication
from seqrec.stages.admin.retention import apply_retention
from seqrec.stages.run.state import Run
from seqrec.stages.tracking.sync import try_sync
from seqrec.tables.files.markers import Marker


@dataclass(frozen=True)
class PostRunActions:
    """`--publish` and `--keep`. Both are safe to repeat, as a retry of the register stage does."""

    publication: Publication | None = None
    keep: int | None = None

    def __post_init__(self) -> None:
        if self.keep is not None and (not isinstance(self.keep, int) or self.keep < 1):
            raise InputError(f"keep cannot be {self.keep!r}. Give a whole number of at least 1.")

    def __bool__(self) -> bool:
        return bool(self.publication or self.keep)

    @classmethod
    def of_parameters(cls, parameters: Mapping[str, str]) -> Self:
        """From the pipeline's parameters."""
        options = read_pairs(parameters["publish_options"], "publish_options")
        return cls(Publication.of(parameters["publish"], options), read_keep(parameters["keep"]))

    def check(self, run: Run, recipe_source: str | None) -> None:
        """Refuse, before any work, to publish onto one of the run's inputs or into the store."""
        if self.publication is None:
            return
        keys = run.recipe.spelled()
        inputs = {"--data": run.record.data, "model.base": keys.get("model.base")}
        inputs |= {name: side.uri for name, side in run.task.sides(run.recipe).items()}
        if recipe_source and is_recipe_file(recipe_source):
            inputs["the recipe"] = recipe_source
        if ready := keys.get("data.ready"):
            inputs["data.ready"] = Marker(ready, run.record.data).locate()
        self.publication.check(run.storage, inputs)

    def perform(self, run: Run) -> Json:
        result: Json = {}
        if self.publication:
            result["published"] = self.publication.publish(run.storage, run.record.name)
        if self.keep:
            result["retention"] = apply_retention(run.storage, run.record.name, self.keep)
        return result


def after_register(run: Run, actions: PostRunActions | None) -> Json:
    """Perform the actions, and tell MLflow. That comes last, so that it delays no publishing."""
    try:
        result = actions.perform(run) if actions else {}
    finally:
        # The champion may have moved, even if its lists could not be published.
        tracking = try_sync(run.storage, run.record.name)
    return result | {"mlflow": tracking} if tracking else result
