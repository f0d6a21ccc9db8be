"""Names for the array layouts that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Complex, Float

Shape: TypeAlias = tuple[int, ...]
PyTree: TypeAlias = Any

# Public layouts.
States: TypeAlias = Float[Array, "batch *space channels"]
Frames: TypeAlias = Float[Array, "batch time *space channels"]
HostStates: TypeAlias = Float[np.ndarray, "batch *space channels"]
HostFrames: TypeAlias = Float[np.ndarray, "batch time *space channels"]

# Inside a solver, space comes last, where the FFT is fastest.
Solution: TypeAlias = Float[Array, "channels *space"]
Spectrum: TypeAlias = Complex[Array, "channels *modes"]

# Inside a model, space comes first: a transform and a pointwise map are then one product each.
Field: TypeAlias = Float[Array, "*space batch channels"]
Coefficients: TypeAlias = Complex[Array, "*modes batch channels"]
Latent: TypeAlias = Float[Array, "batch latent"]
Phases: TypeAlias = Float[Array, "batch axes"]
