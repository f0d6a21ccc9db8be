"""Reading other data the way that a trained model needs them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from imno_jax.core.config import Config, DataConfig
from imno_jax.core.errors import InputError
from imno_jax.data.reading import open_data
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.surrogate import Surrogate


def open_for(
    model: Surrogate, config: DataConfig, array: Any = None, states: bool = False
) -> Trajectories:
    """Open data with the axes and fields of the training data where those fit, and else plainly."""
    own, ndim = (
        Config().updated(model.config).data,
        len(model.description.shape) if states else None,
    )
    alike = replace(config, axes=config.axes or own.axes, fields=config.fields or own.fields)
    try:
        data = open_data(alike, array, ndim)
    except InputError:
        data = open_data(config, array, ndim)
    _check_same_domain(model, data)
    return data


def thinned(model: Surrogate, data: Trajectories, config: DataConfig) -> Trajectories:
    """Thin data to the model's frame step and, where it divides theirs, to its grid."""
    own, name = model.description, data.parts[0].name
    # Where the steps are not stated, data are taken to be stored like the training data.
    unstated = model.config["data"]["time_stride"] if config.time_stride == 1 else 1
    ratio = own.dt / data.dt if own.dt and data.dt else unstated
    if round(ratio) < 1 or not math.isclose(ratio, round(ratio), rel_tol=1e-3):
        raise InputError(
            f"The model steps by {own.dt:g}, which is no multiple of {name}'s {data.dt:g}."
        )
    cells = zip(data.without_last(own.closed).shape, own.shape, strict=True)
    factors = [n / (m - (axis in own.closed)) for axis, (n, m) in enumerate(cells)]
    strides = tuple(
        int(f) if f.is_integer() and not model.network.domain.walled else 1 for f in factors
    )
    return data.strided(round(ratio), strides)


def _check_same_domain(model: Surrogate, data: Trajectories) -> None:
    own, name = model.description, data.parts[0].name
    if (len(data.shape), len(data.channels)) != (len(own.shape), len(own.channels)):
        raise InputError(
            f"The model takes {len(own.shape)}D fields with {len(own.channels)} channel(s), "
            f"but {name} has {len(data.shape)}D fields with {len(data.channels)}."
        )
    if data.channels != own.channels and sorted(data.channels) == sorted(own.channels):
        raise InputError(
            f"{name} orders its channels otherwise. Set data.fields to {','.join(own.channels)}."
        )
    if own.lengths and data.spacing:
        lengths = np.multiply(data.spacing, data.without_last(own.closed).shape)
        slack = 1 / min(*data.shape, *own.shape) if model.network.domain.walled else 1e-3
        if not np.allclose(lengths, own.lengths, rtol=slack):
            raise InputError(
                f"The model knows a domain of size {' x '.join(f'{x:g}' for x in own.lengths)}, "
                f"but {name} has {' x '.join(f'{x:g}' for x in lengths)}."
            )
