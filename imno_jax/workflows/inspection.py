"""How a data set will be read and used, in words."""

import numpy as np

from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, describe_shape
from imno_jax.data.reading import open_data
from imno_jax.data.splits import Split, split
from imno_jax.data.survey import boundaries, sample_windows

BOUNDARIES = {
    "periodic": "periodic",
    "closed": "periodic, stored with both end points",
    "walled": "not periodic",
}


def describe(config: DataConfig) -> dict[str, str]:
    data = open_data(config)
    rows = {
        "Layout": data.layout + (f", case {data.case}" if data.case else ""),
        "Trajectories": f"{data.count:,}",
        "Frames": f"{data.frames:,}" + (f", {data.dt:g} apart" if data.dt else ""),
        "Grid": describe_shape(data.shape)
        + (f", spacing {' x '.join(f'{d:.6g}' for d in data.spacing)}" if data.spacing else ""),
        "Read as": f"{(data.count, data.frames, *data.shape, len(data.channels))}, "
        f"{4e-6 * data.count * data.frames * data.frame_values:,.1f} MB in float32",
    }
    try:
        splits = split(data, config.seed, config.horizon)
        sizes = ", ".join(f"{len(s.trajectories):,} x {len(s.frames):,}" for s in splits[:3])  # type: ignore[attr-defined]
        rows["Splits"] = f"{sizes} (trajectories x frames: training, validation, test)"
        rows["Scored over"] = f"{splits.horizon} steps"
        examined = splits.train
    except InputError as error:
        rows["Splits"] = f"none: {error}"
        examined = Split(np.arange(data.count), range(data.frames))
    frames = sample_windows(data, examined, min(1, data.frames - 1))
    for axis, kind in enumerate(boundaries(data, frames)):
        symmetry = ", shift symmetric" if axis in data.symmetric else ""
        rows[f"Axis {'xy'[axis]}"] = BOUNDARIES[kind] + symmetry
    for channel, name in enumerate(data.channels):
        u = frames[..., channel].astype(float)
        rows[f"Channel {channel}"] = (
            f"{name}: mean {u.mean():.4g}, deviation {u.std():.4g}, "
            f"from {u.min():.4g} to {u.max():.4g} (in a sample)"
        )
    return rows
