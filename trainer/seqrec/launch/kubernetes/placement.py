"""The pipeline's parameters that say where the stages run. All arrive as text."""

import math
import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from seqrec.errors import InputError, did_you_mean
from seqrec.partitions.address import host_and_port
from seqrec.settings import by_key
from seqrec.store.backends.storage import require_s3
from seqrec.store.locations import locate, without_password
from seqrec.store.locations.table_urls import PASSWORD_VARIABLE

_UNITS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_PAIRS = ("settings", "publish_options")
_EFFECTS = "NoSchedule|PreferNoSchedule|NoExecute"


def amount(quantity: str) -> float:
    """A Kubernetes quantity as a number."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([A-Za-z]*)", quantity)
    if not found or found[2] not in _UNITS or not float(found[1]):
        raise ValueError("it should be a quantity like 2, 500m or 8Gi")
    return float(found[1]) * _UNITS[found[2]]


def _checked_quantity(text: str) -> str:
    amount(text)
    return text


def _checked_size(text: str) -> str:
    if amount(text) < 2**20:
        raise ValueError("it should be a size with a unit, like 8Gi")
    return text


def _parse_range(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"([1-9][0-9]{0,3})(?::([1-9][0-9]{0,3}))?", value)
    if not found or int(found[1]) > int(found[2] or found[1]):
        raise ValueError("it should be a number or a range, like 2 or 1:4")
    return int(found[1]), int(found[2] or found[1])


def _parse_tolerations(value: Any) -> Any:
    """Kubernetes' tolerations, from a list of the taints that they tolerate."""
    if not isinstance(value, str):
        return value
    tolerations = []
    for taint in value.split(","):
        found = re.fullmatch(f"([^=:]+)(?:=([^=:]*))?(?::({_EFFECTS}))?", taint)
        if not found:
            raise ValueError("it should be a list like gpu,spot=true:NoSchedule")
        fields = {"key": found[1], "value": found[2], "effect": found[3]}
        operator = "Exists" if found[2] is None else "Equal"
        tolerations.append({"operator": operator} | {k: v for k, v in fields.items() if v})
    return tolerations


Quantity = Annotated[str, AfterValidator(_checked_quantity)]
Bytes = Annotated[str, AfterValidator(_checked_size)]
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]


class JobOptions(BaseModel):
    """The pipeline's `job` parameter: the options of the training job and of its pods."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    processes: PositiveInt | None = None
    service_account: Name = "seqrec-worker"
    queue: Name | None = None
    priority_class: Name | None = None
    tolerations: Annotated[list[dict[str, str]], BeforeValidator(_parse_tolerations)] = []
    shared_memory: Bytes = "2Gi"
    start_minutes: PositiveFloat = 20
    deadline_minutes: PositiveFloat = 12 * 60
    backoff_limit: NonNegativeInt = 10
    keep_minutes: NonNegativeInt = 60
    node_selector: dict[str, str] = {}
    env: dict[str, str] = {}
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    resources: dict[str, Quantity] = {}

    @property
    def deadline_seconds(self) -> int:
        return math.ceil(60 * self.deadline_minutes)


class Placement(BaseModel):
    """Where the stages run and with what resources: the image, the launcher and the pods' sizes."""

    image: Annotated[str, Field(pattern=r"^\S+$")]
    launcher: Literal["auto", "trainjob", "pytorchjob", "inline"]
    workers: Annotated[tuple[int, int], BeforeValidator(_parse_range)]
    worker_cpus: Quantity
    worker_memory: Bytes
    worker_gpus: NonNegativeInt
    worker_scratch: Bytes
    cpus: Quantity
    memory: Bytes
    gpus: NonNegativeInt
    scratch: Bytes
    s3_secret: Name
    pull_secret: Name
    job: JobOptions
    ray: str = ""

    @classmethod
    def of(cls, parameters: Mapping[str, str]) -> Self:
        values: dict[str, Any] = dict(parameters) | {"job": _job_options(parameters["job"])}
        try:
            placement = cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] == "extra_forbidden":
                hint = did_you_mean(str(first["loc"][-1]), JobOptions.model_fields)
                raise InputError(f"There is no option {key}.{hint}") from None
            problem = re.sub(r"^(Value error, it|Input|String) ", "it ", first["msg"])
            raise InputError(f"{key} cannot be {first['input']!r}: {problem}.") from None
        if placement.launcher == "trainjob" and "keep_minutes" in values["job"]:
            raise InputError("A TrainJob has no time to live. Leave job.keep_minutes out.")
        if placement.ray and not placement.ray.startswith("ray://"):
            raise InputError(
                "A step's pod is no node of a Ray cluster, so ray has to be like ray://HOST:10001."
            )
        if placement.ray:
            host_and_port(placement.ray)
        return placement

    @property
    def processes(self) -> int:
        """The number of training processes in each worker pod."""
        return self.job.processes or self.worker_gpus or 1


def read_pairs(text: str, parameter: str) -> dict[str, str]:
    """Parses `a=1 b='x y'`, which unlike JSON the kfp command line always leaves as text."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        pairs = [(key, value) for key, value in (word.split("=", 1) for word in lexer)]
    except ValueError:
        raise InputError(
            f"{parameter} cannot be read. Write KEY=VALUE pairs with spaces between them, and put "
            "quotes around a value that holds a space."
        ) from None
    return by_key(pairs)


def read_switch(text: str, parameter: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(text or False)
    except ValidationError:
        raise InputError(f"{parameter} cannot be '{text}'. Give true or false.") from None


def read_keep(text: str) -> int | None:
    """The `keep` parameter as a number, or None if it is empty."""
    if text and not re.fullmatch(r"[1-9][0-9]*", text):
        raise InputError(f"keep cannot be '{text}'. Give a whole number of at least 1.")
    return int(text) if text else None


def write_pairs(pairs: Mapping[str, str]) -> str:
    return shlex.join(f"{key}={value}" for key, value in pairs.items())


def require_shared(store: str) -> None:
    """Refuses a store that pods cannot all reach."""
    if not store or not locate(store).is_remote:
        raise InputError(
            f"Pods cannot share the store '{store}'. Name one like s3://bucket/seqrec."
        )
    require_s3(locate(store))


def refuse_passwords(parameters: Mapping[str, str]) -> None:
    """Refuses a URL with a password, since anyone who can see a run sees its parameters."""
    for name, text in parameters.items():
        values = read_pairs(text, name).values() if name in _PAIRS else [text]
        if any(without_password(value) != value for value in values):
            raise InputError(
                f"The parameter {name} holds a password, which Kubeflow would store and show. "
                f"Leave it out of the URL, and put it in the Secret that data_secret names, as "
                f"{PASSWORD_VARIABLE}."
            )


def _job_options(text: str) -> dict[str, Any]:
    """Parses the `job` parameter. Only a first dot nests: Kubernetes' own names hold dots."""
    options: dict[str, Any] = {}
    for key, value in read_pairs(text, "job").items():
        table, dot, name = key.partition(".")
        if dot and isinstance(options.setdefault(table, {}), dict):
            options[table][name] = value
        else:
            options[key] = value
    return options
