"""Making one of MLflow's registered models match ours. `sync` runs this module as a program.

No record is kept of what has been sent. Each call compares the two registries, and so finishes
whatever an earlier one left undone.
"""

import json
import sys
from collections.abc import Iterator

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from seqrec.contracts import Json
from seqrec.errors import Damaged, InputError, SeqrecError
from seqrec.stages.tracking.runs import ARTIFACT_TAG, VERSION_TAG, VersionRun
from seqrec.store.backends.storage import Storage, open_storage
from seqrec.store.registry import Index, Registry, ResolvedVersion

_STORE_TAG = "seqrec.store"
_PINNED_TAG = "seqrec.pinned"
_PAGE_SIZE = 200


class RegistryMirror:
    """A model's counterpart in MLflow's registry, which numbers the versions by itself."""

    def __init__(self, client: MlflowClient, storage: Storage, name: str) -> None:
        self._client = client
        self._storage = storage
        self._name = name
        self._numbers: dict[int, str] = {}
        """MLflow's number for each of our versions that it has."""
        self._warnings: list[str] = []

    def update(self) -> Json:
        """Add and delete versions and move aliases, and return `versions` and `warnings`."""
        self._claim()
        registry = Registry(self._storage)
        followed = None
        # Again if the model has changed meanwhile, or this call might undo a later rollback.
        while (index := registry.index(self._name)) != followed:
            self._follow(index)
            followed = index
        versions = {str(ours): int(theirs) for ours, theirs in sorted(self._numbers.items())}
        return {"versions": versions, "warnings": list(dict.fromkeys(self._warnings))}

    def _claim(self) -> None:
        """Create the registered model, or make sure that it is this store's."""
        store = self._storage.uri()
        try:
            tags = self._client.get_registered_model(self._name).tags
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            tags = self._client.create_registered_model(self._name, {_STORE_TAG: store}).tags
        if tags.get(_STORE_TAG) != store:
            owner = tags.get(_STORE_TAG, "something other than seqrec")
            raise InputError(
                f"MLflow's model '{self._name}' belongs to {owner}, and is left alone. Use another "
                f"--name or, to hand it to this store, set its tag {_STORE_TAG} to {store}."
            )

    def _follow(self, index: Index) -> None:
        outdated = self._match_versions(index)
        # Aliases first, so that a rollback does not wait for a backlog of versions.
        self._move_aliases(index)
        for number in sorted(index.versions.keys() - self._numbers.keys()):
            self._add_version(ResolvedVersion(self._name, number, index))
        self._move_aliases(index)
        pinned = json.dumps(index.pin is not None)
        self._client.set_registered_model_tag(self._name, _PINNED_TAG, pinned)
        # Another process may have added a version that is newer than this index.
        if Registry(self._storage).index(self._name) == index:
            for theirs in outdated:
                self._client.delete_model_version(self._name, theirs)

    def _match_versions(self, index: Index) -> list[str]:
        """Find our versions in MLflow, and return its numbers of those that are pruned or twice."""
        ours = {(str(number), each.model): number for number, each in index.versions.items()}
        self._numbers = {}
        outdated = []
        for theirs, tags in sorted(self._their_versions()):
            number = ours.get((tags.get(VERSION_TAG, ""), tags.get(ARTIFACT_TAG, "")))
            if number is not None and number not in self._numbers:
                self._numbers[number] = str(theirs)
            elif ARTIFACT_TAG in tags:
                outdated.append(str(theirs))
        return outdated

    def _their_versions(self) -> Iterator[tuple[int, dict[str, str]]]:
        token = None
        while True:
            page = self._client.search_model_versions(
                f"name = '{self._name}'", max_results=_PAGE_SIZE, page_token=token
            )
            yield from ((int(version.version), version.tags) for version in page)
            token = page.token
            if not token:
                return

    def _add_version(self, found: ResolvedVersion) -> None:
        try:
            self._numbers[found.number] = VersionRun(self._client, self._storage, found).register()
        except Damaged as error:
            self._warnings.append(f"{found.name}@{found.number} is not sent to MLflow. {error}")

    def _move_aliases(self, index: Index) -> None:
        theirs = self._client.get_registered_model(self._name).aliases
        for alias, number in index.aliases.items():
            target = self._numbers.get(number)
            if target is None or str(theirs.get(alias)) == target:
                continue
            try:
                self._client.set_registered_model_alias(self._name, alias, target)
            except MlflowException as error:
                # It refuses some names that we allow, such as v2 and eu.west.
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    raise
                self._warnings.append(f"MLflow refuses the alias '{alias}'. {error.message}")


def main(store: str, name: str) -> None:
    """Print the outcome as one line of JSON."""
    try:
        outcome = RegistryMirror(MlflowClient(), open_storage(store), name).update()
    except SeqrecError as error:
        outcome = {"error": str(error)}
    except Exception as error:
        # MLflow passes on the errors of whichever database or cloud is behind it.
        outcome = {"error": "The tracker failed: " + str(error).partition("\n")[0]}
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
