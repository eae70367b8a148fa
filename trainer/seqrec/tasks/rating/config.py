"""The recipe of the rating task."""

from typing import Annotated, Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from seqrec import settings
from seqrec.settings import AUTO, Section, Share, TextList
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.side_tables.features import named_features

Role = Literal["user", "item"]

ROLES: tuple[Role, Role] = ("user", "item")
KINDS = ("number", "category", "list")
# What `seqrec tune` searches unless it is told otherwise.
RANGES = {"train.learning_rate": "0.002..0.03", "model.dropout": "0.2..0.8"}


class DataSettings(SourceSettings):
    """The `data` keys: how ratings are read and split, and the tables of features."""

    split: Literal["random", "time"] = "random"
    """Ratings are held out by a hash of their ids, or the newest are."""
    split_seed: NonNegativeInt = 0
    """Seeds the random split."""
    valid_share: Share = 0.05
    """The share of the ratings that chooses the weights."""
    test_share: Share = 0.1
    """The share of the ratings that is tested on."""
    valid: str | None = None
    """Ratings to validate on, in place of `data.valid_share`."""
    test: str | None = None
    """Ratings to test on, in place of `data.test_share`."""
    rating_step: PositiveFloat | None = None
    """Rounds ratings to multiples of this, for a scale with too many levels."""
    user_table: str | None = None
    """A table of users, whose other columns are features."""
    item_table: str | None = None
    """A table of items, whose other columns are features."""
    user_features: TextList | None = None
    """The columns to use, like `age, zip:category, tags:list`. Without it, all that can be."""
    item_features: TextList | None = None
    """The same for the item table."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not self.valid and not self.valid_share:
            raise ValueError("data.valid_share is 0, and data.valid names no ratings")
        if sum(self.shares().values()) >= 1:
            raise ValueError("data.valid_share and data.test_share leave nothing to train on")
        for role in ROLES:
            if self.features(role) and not self.table(role):
                raise ValueError(f"data.{role}_features is set, but data.{role}_table is not")
        return self

    def given(self) -> dict[str, str]:
        """The held-out sets that come from files."""
        return {name: uri for name, uri in (("valid", self.valid), ("test", self.test)) if uri}

    def shares(self) -> dict[str, float]:
        """The share of the ratings that each held-out set takes. One from a file takes none."""
        shares = {"valid": self.valid_share, "test": self.test_share}
        return shares | dict.fromkeys(self.given(), 0.0)

    def table(self, role: Role) -> str | None:
        return self.user_table if role == "user" else self.item_table

    def features(self, role: Role) -> dict[str, str | None]:
        """Each column that is named, with its kind if that is."""
        return named_features(self.user_features if role == "user" else self.item_features, KINDS)


class ModelSettings(Section):
    """The `model` keys: graph convolutional matrix completion (van den Berg et al. 2017)."""

    accumulate: Literal["stack", "sum"] = "stack"
    """The levels' messages are put side by side, each `width // levels` wide, or added up."""
    norm: Literal["left", "symmetric"] = "left"
    """A message is divided by its receiver's degree, or by the root of both nodes' degrees."""
    ordinal: bool = False
    """Whether a level's weights are the sum of its own and those of all lower levels."""
    width: PositiveInt = 500
    """The size of the convolution's output."""
    embedding: PositiveInt = 75
    """The size of a user's or an item's embedding."""
    bases: PositiveInt = 2
    """The matrices that the decoder mixes for each level."""
    activation: Literal["relu", "leaky_relu", "tanh", "sigmoid", "none"] = "relu"
    """What follows the convolution. `leaky_relu` has a slope of 0.1."""
    share_weights: bool = True
    """Whether users and items have one dense layer, or one each."""
    node_dropout: Annotated[Share, AUTO] = 0.7
    """The share of the nodes that send no message in a microbatch."""
    dropout: Annotated[Share, AUTO] = 0.7
    """Dropout before the dense layer."""
    features: Literal["beside", "instead"] = "beside"
    """A table's features join the convolution's output, or send messages in place of the ids."""
    feature_width: PositiveInt = 10
    """The size of the layer that features beside the ids pass through."""
    blend: bool = False
    """Whether the biases get a share of each prediction, which is fitted on validation."""
    neighbours: Annotated[PositiveInt | None, AUTO] = None
    """The most neighbours that a node hears from in a training microbatch. Null is all."""
    sparse_tables: Annotated[bool, AUTO] = False
    """Whether the ids' tables are large ones, of which an update touches only the rows it reads."""


class Recipe(settings.Recipe):
    """The recipe of a rating predictor."""

    task: Literal["rating"] = "rating"
    """What the model learns."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
