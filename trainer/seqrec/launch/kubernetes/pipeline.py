"""The compiled pipeline, and the parameters of a run of it, checked before they are sent."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from seqrec.errors import InputError, did_you_mean
from seqrec.launch.kubernetes.placement import (
    Placement,
    read_keep,
    read_pairs,
    read_switch,
    refuse_passwords,
    require_shared,
)
from seqrec.recipes.builtin import DEFAULT_RECIPE, builtin_names
from seqrec.recipes.loader import check_recipe, read_recipe
from seqrec.serving.publishing import Publication
from seqrec.store.documents import check_name
from seqrec.store.locations import locate

_IN_CHECKOUT = Path("pipelines", "seqrec.yaml")


class Pipeline:
    """A compiled pipeline file, with the defaults of its parameters."""

    def __init__(self, file: str | None) -> None:
        self.path = _default_file() if file is None else Path(file)
        try:
            spec = next(yaml.safe_load_all(self.path.read_bytes()))
            declared = spec["root"]["inputDefinitions"]["parameters"]
            self.defaults = {name: each.get("defaultValue", "") for name, each in declared.items()}
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None
        except (yaml.YAMLError, StopIteration, KeyError, TypeError):
            self.defaults = {}
        required = [name for name, each in Placement.model_fields.items() if each.is_required()]
        if not {"store", *required} <= set(self.defaults):
            raise InputError(f"{self.path} is not seqrec's pipeline. Run `make pipeline`.")

    def check(self, given: Mapping[str, str]) -> None:
        """Refuses parameters with which a run would fail in the cluster."""
        if unknown := given.keys() - self.defaults.keys():
            name = min(unknown)
            hint = did_you_mean(name, self.defaults) or f" It has: {', '.join(self.defaults)}."
            raise InputError(f"The pipeline has no parameter '{name}'.{hint}")
        values = self.defaults | dict(given)
        refuse_passwords(values)
        require_shared(values["store"])
        Placement.of(values)
        read_switch(values.get("no_promote", ""), "no_promote")
        read_keep(values.get("keep", ""))
        options = read_pairs(values.get("publish_options", ""), "publish_options")
        require_published(Publication.of(values.get("publish"), options))
        for name, what in (("name", "model name"), ("run_id", "run id")):
            if values[name]:
                check_name(values[name], what)
        recipe = values["recipe"]
        settings = read_pairs(values["settings"], "settings")
        if recipe in builtin_names() or not (recipe or values["run_id"]):
            check_recipe(read_recipe(recipe or DEFAULT_RECIPE), settings, recipe or DEFAULT_RECIPE)
        elif recipe:
            _require_reachable(recipe, did_you_mean(recipe, builtin_names()))
        if values["data"]:
            _require_reachable(values["data"])


def require_published(publication: Publication | None) -> None:
    """Refuses an output that would be lost with its pod."""
    if publication and not locate(publication.output).is_remote:
        raise InputError(
            "What a pod writes to its own disk is lost. Publish to an s3://, gs:// or az:// URI."
        )


def _require_reachable(uri: str, hint: str = "") -> None:
    if not uri.startswith("file://") and not locate(uri).is_remote:
        raise InputError(
            f"Pods cannot read '{uri}'.{hint} Put a file in a bucket, or name one inside the "
            "image with file://."
        )


def _default_file() -> Path:
    """The file that `make pipeline` compiled here, or else the one that came with the package."""
    here = Path(__file__)
    places = (_IN_CHECKOUT, here.with_name("seqrec.yaml"), here.parents[4] / _IN_CHECKOUT)
    return next((path for path in places if path.is_file()), _IN_CHECKOUT)
