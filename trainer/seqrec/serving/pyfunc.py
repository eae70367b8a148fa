"""The module that MLflow imports to load one of our versions as a `pyfunc`."""

from collections.abc import Mapping
from typing import Any

from seqrec.errors import InputError
from seqrec.serving.model import Model, load
from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from seqrec.tables.columns import find_column
from seqrec.tables.frames import is_frame, to_polars


class Pyfunc:
    """A version behind MLflow's interface, which takes and gives pandas frames."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Lists for a frame of users. For another task's inputs, what `seqrec predict` writes."""
        import pandas as pd

        rows = to_polars(model_input if is_frame(model_input) else pd.DataFrame(model_input))
        names = rows.collect_schema().names()
        if find_column(names, "user") and not find_column(names, "item"):
            outputs = self._model.recommend_many(rows, **params or {})
        else:
            outputs = self._model.predict(rows.collect())
        # `to_pandas` would need pyarrow.
        return pd.DataFrame(outputs.to_dict(as_series=False))


def _load_pyfunc(path: str, model_config: Mapping[str, str]) -> Pyfunc:
    """MLflow calls it by this name. A caller may have put another `store` in the config."""
    store = model_config["store"]
    reference = model_config["model"]
    if Registry(open_storage(store)).resolve(reference).version.model != model_config["artifact"]:
        raise InputError(
            f"{reference} in {store} is not the model that MLflow registered. Name its store with "
            "model_config={'store': URI}."
        )
    return Pyfunc(load(reference, store))
