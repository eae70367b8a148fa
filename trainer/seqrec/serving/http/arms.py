"""The models that one server answers with: its own, and those of an experiment's other arms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from seqrec.errors import InputError
from seqrec.serving.experiments.split import TrafficSplit
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.reloader import ModelReloader
from seqrec.serving.live.service import LiveService
from seqrec.serving.loaded_model import LoadedModel
from seqrec.serving.rule_files import RuleFiles
from seqrec.store.backends.storage import Storage
from seqrec.store.registry import CHAMPION, Registry
from seqrec.tables.columns import named_column


@dataclass(frozen=True)
class Arm:
    """What makes the lists for one share of the users."""

    name: str
    model: Callable[[], LoadedModel]
    """Gives the current version."""
    baseline: str | None = None
    """One of that model's baselines, to use in its place."""


@dataclass(frozen=True)
class ArmRouter:
    """Chooses the arm for a request. Without a split there is one."""

    arms: dict[str, Arm]
    split: TrafficSplit | None = None

    @classmethod
    def single(cls, model: Callable[[], LoadedModel], name: str = CHAMPION) -> Self:
        return cls({name: Arm(name, model)})

    def choose(self, user: str | None, session: str | None) -> Arm:
        if self.split is None:
            return next(iter(self.arms.values()))
        return self.arms[self.split.arm_of(user, session)]

    def context_for(self, loaded: LoadedModel, context: Mapping[str, object]) -> dict[str, object]:
        """A request's context without the columns that only other arms' models have.

        A client cannot know its arm, so it sends every arm the same body. A column that no arm has
        stays, to be refused.
        """
        if not context:
            return {}
        anyones = [name for arm in self.arms.values() for name in arm.model().context_names]
        return {
            key: value
            for key, value in context.items()
            if named_column(loaded.context_names, key) or not named_column(anyones, key)
        }


class ServedModels:
    """Loads the model that a server was given and each arm's, with a reloader for each."""

    def __init__(
        self,
        storage: Storage,
        reference: str,
        split: TrafficSplit | None,
        newest_histories: bool,
        files: RuleFiles,
        metrics: ServerMetrics,
        live: LiveService | None,
    ) -> None:
        self._name, _, label = reference.partition("@")
        self._label = label or CHAMPION
        self._registry = Registry(storage)
        self._live = live
        self._baselines: list[str] = []
        self._reloader = partial(
            ModelReloader, storage, newest_histories=newest_histories, files=files, metrics=metrics
        )
        self.reloaders = [self._reloader(reference, prepare=self._prepare_own)]
        self.router = ArmRouter.single(self.own, self._label)
        if split is not None:
            if self.own().item_filter is None:
                raise InputError(
                    f"--split is for lists, and this model's task is {self.own().task}."
                )
            self.router = ArmRouter({name: self._open_arm(name) for name in split.weights}, split)
        metrics.watch_arms({arm.name: partial(_version, arm) for arm in self.router.arms.values()})

    def own(self) -> LoadedModel:
        """The current version of the model that the server was given."""
        return self.reloaders[0].current

    def check_models(self) -> None:
        for reloader in self.reloaders:
            reloader.check_model()

    def check_rules(self) -> None:
        for reloader in self.reloaders:
            reloader.check_rules()

    def _open_arm(self, name: str) -> Arm:
        if name == self._label:
            return Arm(name, self.own)
        reference = f"{self._name}@{name}"
        try:
            self._registry.resolve(reference)
        except InputError as error:
            offered = _baselines_of(self.own())
            if name not in offered:
                others = f" An arm may also be a baseline: {', '.join(offered)}." if offered else ""
                raise InputError(f"--split: {error}{others}") from None
            self._baselines.append(name)
            return Arm(name, self.own, baseline=name)
        reloader = self._reloader(reference, prepare=self._follow_events, arm=name)
        self.reloaders.append(reloader)
        return Arm(name, lambda: reloader.current)

    def _prepare_own(self, loaded: LoadedModel) -> None:
        for name in self._baselines:
            if name not in _baselines_of(loaded):
                raise InputError(f"Version {loaded.target.version} lacks the arm '{name}'.")
        self._follow_events(loaded)

    def _follow_events(self, loaded: LoadedModel) -> None:
        if self._live is not None:
            self._live.follow(loaded)


def _baselines_of(loaded: LoadedModel) -> tuple[str, ...]:
    """A plugin's predictor need not have any."""
    return getattr(loaded.predictor, "baselines", ())


def _version(arm: Arm) -> float:
    return arm.model().target.version
