"""What every model is: three pure functions, and the stages that fit it."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
from jax import Array
from jaxtyping import Bool, Float

from imno_jax.core.arrays import Field, PyTree, Shape
from imno_jax.core.errors import check_name
from imno_jax.data.examples import Examples
from imno_jax.models.stages import TRAINING, Stage
from imno_jax.schema.domain import Domain, with_channels
from imno_jax.schema.flow import Flow

Extras = dict[str, Array]
"""Named by-products of decoding: fields, or vectors of shape (batch, size)."""

FROZEN, PER_MODE, MATRIX, OTHER = "frozen", "per mode", "matrix", "other"
"""The labels of weights. SOAP and Muon treat each matrix, and each mode's matrix, as a whole."""


def weight_label(path: tuple[str, ...], ndim: int) -> str:
    """The label that a trained weight's name and number of axes ask for."""
    if path[-1] == "spectral" and ndim > 2:
        return PER_MODE
    return MATRIX if path[-1] in ("kernel", "lift", "spectral") and ndim > 1 else OTHER


class Inputs(NamedTuple):
    """What a step is given beside the state, normalised. Absent parts have no channels.

    Attributes:
        values: The parameters, then the signals at the start of the step and at its end.
        fields: The steady fields, then the forcings at the start of the step and at its end.
        memory: Each earlier frame minus the current one, oldest first.
        mask: True inside the domain, if it has a mask.
    """

    values: Float[Array, "batch values"]
    fields: Field
    memory: Field
    mask: Bool[Array, "*space batch 0|1"]

    def appended_to(self, u: Field) -> Field:
        """u with all of these as further channels."""
        return with_channels(u, *self) if any(x.shape[-1] for x in self) else u


class Patches(NamedTuple):
    """A model with the same weights on a patch, which is exact but for a `rim` on each axis."""

    model: "Model"
    rim: Shape


class Model(nn.Module):
    """encode(u) → state, advance(state) → state, decode(state) → (u, extras).

    Fields are (*space, batch, channels), normalised. The defaults make the field its own state, so
    a one-step network only has to define `advance`. If `encode` or `advance` has a second argument,
    it is given the step's `Inputs`.

    Attributes:
        block: The rollout encodes its own forecast again after this many frames. 0 means never.
        guards: The filters that follow each step: "held", "conservation" and "bound".
        decodes_blocks: Whether `decode` takes all the states of a block, stacked on a first axis.
        mirrors: Whether it is given fields that are mirrored at walls, and so periodic.
        fixed_grid: Whether the weights are tied to the training grid.
        has_own_manifold: Whether `reduced()` is trained by itself, and can forecast alone.
        fixed: The names of weights, or of groups of them, that training leaves alone.

    Example:
        >>> class Shift(Model):
        ...     @nn.compact
        ...     def advance(self, u):
        ...         return u + self.param("step", nn.initializers.zeros, u.shape[-1:])
    """

    domain: Domain
    block: int = 1
    guards: tuple[str, ...] = ("held",)

    decodes_blocks: ClassVar[bool] = False
    mirrors: ClassVar[bool] = True
    fixed_grid: ClassVar[bool] = False
    has_own_manifold: ClassVar[bool] = False
    fixed: ClassVar[tuple[str, ...]] = ()

    def encode(self, u: Field) -> PyTree:
        return u

    def advance(self, state: PyTree) -> PyTree:
        raise NotImplementedError

    def decode(self, state: PyTree) -> tuple[Field, Extras]:
        return state, {}

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        """Values for its settings that fit the domain."""
        return {}

    @classmethod
    def setting_names(cls) -> list[str]:
        return [x.name for x in fields(cls) if x.name not in ("domain", "parent", "name")]

    @classmethod
    def build(cls, domain: Domain, settings: Mapping[str, Any] = {}) -> Self:
        """The model, with defaults that fit the domain for whatever `settings` leave open."""
        defaults = cls.defaults(domain)
        for key in settings:
            if key == "block" or key not in cls.setting_names():
                own = set(cls.setting_names()) - {"block"}
                check_name(key, sorted({*defaults, *own}), f"setting of {cls.__name__}")
        return cls(domain, **{**defaults, **settings})

    @classmethod
    def measured(cls, domain: Domain, examples: Examples) -> Domain:
        """`domain`, with whatever else this model's defaults need to know of the data."""
        return domain

    @classmethod
    def tries_symmetry(cls, settings: Mapping[str, Any]) -> bool:
        """Whether trials decide on the symmetries that are not declared."""
        return False

    @classmethod
    def learn_flow(
        cls, domain: Domain, settings: Mapping[str, Any], examples: Examples, minutes: float | None
    ) -> tuple[Flow | None, str]:
        """An equation for `domain.flow`, if this model can use one, and the evidence."""
        return None, ""

    @classmethod
    def candidates(
        cls, domain: Domain, settings: Mapping[str, Any], examples: Examples
    ) -> dict[str, "Model"]:
        """The forms of the model that are worth a trial on validation data, likeliest first."""
        return {"": cls.build(replace(domain, floors=()), settings)}

    @property
    def trains_coarse(self) -> bool:
        """Whether, by default, smooth data are trained on a coarser grid."""
        return False

    @property
    def starts_fast(self) -> bool:
        """Whether a short trial flatters this form, so that it has to win one clearly."""
        return False

    @property
    def features_per_point(self) -> int:
        """Its width, or a guess at that. It tells how much memory a gradient takes."""
        width = getattr(self, "width", None)
        return width if isinstance(width, int) else 64

    @nn.nowrap
    def on_patches(self) -> Patches | None:
        """How it trains on small parts of a large grid. None trains it on the whole."""
        return None

    @nn.nowrap
    def stages(self) -> list[Stage]:
        """What fits the weights, in order."""
        return [TRAINING]

    @nn.nowrap
    def label(self, path: tuple[str, ...], ndim: int) -> str:
        """How the optimiser treats the weight at `path`, which has `ndim` axes."""
        is_frozen = path[0] in ("held", "bound") or set(path) & set(self.fixed)
        return FROZEN if is_frozen else weight_label(path, ndim)

    @nn.nowrap
    def active_guards(self) -> tuple[str, ...]:
        return self.guards

    @nn.nowrap
    def working_shape(self, shape: Shape) -> Shape:
        """The grid on which it forecasts states that are given on `shape`."""
        return shape

    @nn.nowrap
    def reduced(self) -> "Model | None":
        """The manifold as a model of its own, whose weights are `params["manifold"]`."""
        return None

    @nn.nowrap
    def as_linear(self, domain: Domain) -> "Model | None":
        """The model to keep in its place if a linear baseline is better. None keeps it anyway."""
        return None

    @nn.nowrap
    def takes_inputs(self, method: str = "advance") -> bool:
        return len(inspect.signature(getattr(self, method)).parameters) > 1
