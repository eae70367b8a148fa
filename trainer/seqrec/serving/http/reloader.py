"""Hot reloading of the served model and its rule files."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from seqrec.errors import SeqrecError, cause_of
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.loaded_model import LoadedModel, ResolvedModel, resolve_model
from seqrec.serving.rule_files import RuleFiles, StandingRules
from seqrec.store.backends.storage import Storage

log = logging.getLogger(__name__)

# A version that cannot be loaded may be large, so it is not fetched at every check.
_RETRY_SECONDS = 15


class _FailedLoad(NamedTuple):
    target: ResolvedModel
    retry_at: float
    cause: str


class ModelReloader:
    """Keeps `current` up to date with a model's alias and the rule files.

    It is replaced whole, and only by a model that has passed its trial requests.
    """

    def __init__(
        self,
        storage: Storage,
        reference: str,
        newest_histories: bool,
        files: RuleFiles,
        metrics: ServerMetrics,
        prepare: Callable[[LoadedModel], None] | None = None,
        arm: str | None = None,
    ) -> None:
        """`prepare` is called with each version before it takes over.

        `arm` is given if this is not the server's own model, but another arm of its experiment.
        """
        self._prepare = prepare
        self._arm = arm
        self._storage = storage
        self._files = files
        self._metrics = metrics
        self._resolve = partial(resolve_model, storage, reference, newest_histories)
        self._warnings: dict[str, str | None] = {}
        self._failed: _FailedLoad | None = None
        # The two checks run in threads of their own, so that a hung store holds up no rule.
        self._replacing = threading.Lock()
        self.current = self._load(self._resolve(), files.read(), strict=True)
        self.check_rules()
        self.check_model()

    def check_rules(self) -> None:
        what = self._named("rules")
        self._report(what, _try_reload(what, self._reread_rules) or self._ban_warning())

    def check_model(self) -> None:
        what = self._named("model")
        self._report(what, _try_reload(what, self._follow_alias))

    def _named(self, what: str) -> str:
        return what if self._arm is None else f"{what} of {self._arm}"

    def _report(self, what: str, warning: str | None) -> None:
        if warning not in (None, self._warnings.get(what)):
            log.warning("%s", warning)
        self._warnings[what] = warning
        self._metrics.reload_failing.labels(self._metrics.model, what).set(warning is not None)

    def _reread_rules(self) -> None:
        standing = self._files.read()
        if standing is not self.current.standing:
            with self._replacing:
                self.current = self.current.with_rules(standing)
            log.info("serve: the rules have been read again")

    def _ban_warning(self) -> str | None:
        """Going back to the old rules would serve past the ban, and stopping would be an outage."""
        error = self.current.ban_error
        if error is None:
            return None
        return f"{error} Until the file is mended, all items that it may mean are left out."

    def _follow_alias(self) -> None:
        target = self._resolve()
        if target != self.current.target:
            failed = self._failed
            if failed and failed.target == target and time.monotonic() < failed.retry_at:
                raise SeqrecError(failed.cause)
            try:
                loaded = self._load(target, self.current.standing, strict=False)
            except Exception as error:
                retry_at = time.monotonic() + _RETRY_SECONDS
                self._failed = _FailedLoad(target, retry_at, cause_of(error))
                raise
            with self._replacing:
                self.current = loaded.with_rules(self.current.standing)
        if self._arm is None:
            self._metrics.version.set(target.version)
            self._metrics.checked.set(time.time())

    def _load(self, target: ResolvedModel, standing: StandingRules, strict: bool) -> LoadedModel:
        loaded = LoadedModel.open(self._storage, target, standing, strict=strict)
        if fault := loaded.fault():
            raise SeqrecError(f"Version {target.version} loads, but cannot serve. {fault}")
        if loaded.item_filter:
            # The first ids build indexes, for which no request should have to wait.
            loaded.item_filter.known.match([""])
            loaded.known_users.spelt([])
        if self._prepare:
            self._prepare(loaded)
        log.info("serve: %s@%d is loaded", target.name, target.version)
        return loaded


def _try_reload(what: str, reload: Callable[[], None]) -> str | None:
    """A warning if it fails. Whatever is wrong with the new, the old can go on serving."""
    try:
        reload()
    except Exception as error:
        return f"The {what} cannot be read again, so the old stays. {cause_of(error)}"
    return None
