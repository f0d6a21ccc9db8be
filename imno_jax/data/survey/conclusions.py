"""The survey's conclusions, each with its evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import check_name, counted, describe_range, percent
from imno_jax.data.splits import Split
from imno_jax.data.survey import statistics
from imno_jax.data.survey.boundaries import PERIODIC, WALLS, Boundary, boundaries
from imno_jax.data.survey.tally import Moments, Tally, tally
from imno_jax.data.trajectories import Trajectories
from imno_jax.schema.codec import to_network
from imno_jax.schema.description import CLOCKS, KINDS, Description, Input, Normalisation
from imno_jax.schema.domain import Domain

NOTABLE_NOISE = 1e-3


@dataclass(frozen=True)
class Survey:
    """What the training split shows.

    Attributes:
        domain: On the data's own grid. Its `floors` are only a proposal, for validation to try.
        held: The values of (*space, channels) that never change along a run.
        time_mean: The mean of the frames.
        ranges: For each channel, the least and the greatest of its `values` and spatial `means`.
        coarsest_shape: From the fewest points that a model needs to the grid that it can train on.
        findings: All of this in words, by topic.
    """

    description: Description
    domain: Domain
    boundaries: list[Boundary]
    held: np.ndarray
    time_mean: np.ndarray
    ranges: dict[str, dict[str, list[float]]]
    coarsest_shape: Callable[[int], Shape]
    findings: dict[str, str]


def survey(data: Trajectories, part: Split, config: DataConfig, in_doubt: str = WALLS) -> Survey:
    """Examine `part` of the data. What `config` declares takes the place of a conclusion.

    `in_doubt` is the boundary of an axis whose ends tell nothing.
    """
    found = tally(data, part)
    mean, deviation, low, high = found.values.total()
    own = _normalisation(found.values)
    scale, channels = np.array(own.scale), len(data.channels)
    edges = boundaries(data, config, found.lines, in_doubt)
    periodic = tuple(axis for axis, x in enumerate(edges) if x.kind == PERIODIC)
    walled = tuple(axis for axis in range(data.ndim) if axis not in periodic)
    is_steady = found.change.reshape(-1, channels).max(axis=0) <= statistics.STILL * scale
    noise = statistics.white_noise(np.concatenate(found.lines[0], axis=1)) / scale
    noise = np.mean(noise[~is_steady]) if not (is_steady.all() or data.case) else 0.0
    inner = tuple(n - x.repeats_end for n, x in zip(data.shape, edges, strict=True))
    description = Description(
        data.channels,
        data.shape,
        Normalisation((0.0,) * channels, (config.scale,) * channels) if config.scale else own,
        repeated_ends=tuple(axis for axis, x in enumerate(edges) if x.repeats_end),
        dt=data.dt,
        lengths=data.spacing and tuple(np.multiply(data.spacing, inner).tolist()),
        time_unit=data.time_unit,
        units=data.units,
        layout=data.layout,
        inputs=tuple(_input(name, kind, found) for name, kind in data.input_kinds.items()),
        deviations=tuple(np.where(is_steady, 0, deviation).tolist()),
        noise=float(noise * (noise > NOTABLE_NOISE)) if config.noise is None else config.noise,
        standardised=data.standardised,
        drawn=(data.case, data.seed, data.count) if data.case else None,
    )

    held = statistics.held_values(found.change / scale, found.early_change / scale, walled)
    held = ((held & ~found.outside & (not data.symmetric)) | is_steady) & (config.held is not False)
    units = description.normalisation
    sizes = np.concatenate([x.reshape(-1, channels) for x in found.sizes])
    fluctuations = np.sqrt(np.mean(sizes**2, axis=0))
    fluctuations = np.where(fluctuations > 1e-6 * scale, fluctuations, units.scale)
    conserved, end_weight, conservation = _conservation(
        found, edges, fluctuations, description, config
    )
    first_means, first_sizes = np.concatenate(found.openings, axis=1)
    counts = [sum(x.features for x in description.inputs if x.kind == kind) for kind in KINDS]
    domain = Domain(
        inner,
        channels,
        symmetric=tuple(axis for axis in data.symmetric if axis in periodic),
        walled=walled,
        masked=any(found.missing),
        conserved=conserved,
        end_weight=end_weight,
        drifting=tuple(c for c in range(channels) if c not in conserved and not is_steady[c]),
        held_points=bool(held[..., ~is_steady].any()),
        parameters=counts[0],
        signals=counts[1],
        steady_fields=counts[2],
        forcings=counts[3],
        floors=statistics.proportional_floors(
            units.apply(first_means).astype(float),
            first_sizes / units.scale,
            units.apply(np.zeros(channels)),
        ),
        fluctuations=tuple((fluctuations / units.scale).tolist()),
    )

    means = [first_means, *found.means_with([0] * data.ndim)]
    lowest, highest = np.quantile(
        np.vstack([x.reshape(-1, channels) for x in means]), [0, 1], axis=0
    )
    ranges = {
        name: {
            "values": [float(low[c]), float(high[c])],
            "means": [float(lowest[c]), float(highest[c])],
        }
        for c, name in enumerate(data.channels)
    }
    findings = {"Surveyed": f"{counted(found.frames, 'frame')} of the training split"}
    for axis in data.layout.ordered(tuple(range(data.ndim))):
        findings[f"Axis {axis}"] = _describe_axis(data, axis, edges[axis])
    for c, name in enumerate(data.channels):
        findings[f"Channel {c}"] = (
            f"{name}: mean {mean[c]:.6g}, deviation {deviation[c]:.4g}, "
            f"{describe_range(low[c], high[c])}; "
            + ("it never changes in time, so it is not scored" if is_steady[c] else conservation[c])
        )
    for index, x in enumerate(description.inputs):
        findings[f"Input {index}"] = f"{x.name}: a {x.kind}, {describe_range(x.low, x.high)}"
        if x.period:
            findings[f"Input {index}"] += f"; it wraps round, with a period of {x.period:.4g}"
    if domain.masked:
        findings["Mask"] = (
            f"{percent(float(np.mean(found.missing)))} of the values are missing, and stay NaN"
        )
    if domain.held_points:
        count = counted(int(held[..., ~is_steady].sum()), "value")
        findings["Held"] = f"{count} of a frame never change along a run, and are kept (data.held)"
    if description.noise:
        how = "from the finest scales" if config.noise is None else "as declared"
        findings["Noise"] = f"about {percent(description.noise)} of the deviation, {how}"

    later, starts = (
        to_network(description, np.concatenate(x)) for x in (found.later, found.starts)
    )
    rounding = np.finfo(data.dtype).eps * np.maximum(np.abs(low), np.abs(high)) / units.scale
    coarsest = cache(partial(statistics.coarsest_shape, later, starts, periodic, rounding=rounding))
    time_mean = found.sums / np.where(found.counts, found.counts, np.nan)
    return Survey(description, domain, edges, held, time_mean, ranges, coarsest, findings)


def _normalisation(moments: Moments) -> Normalisation:
    """Zero mean and unit variance. A channel with a single value is scaled by that."""
    mean, deviation, *_ = moments.total()
    scale = np.where(deviation > 0, deviation, np.where(mean == 0, 1, np.abs(mean)))
    return Normalisation(tuple(mean.tolist()), tuple(scale.tolist()))


def _input(name: str, kind: str, found: Tally) -> Input:
    *_, low, high = found.inputs[name].total()
    period = statistics.period(np.concatenate(found.signals.get(name, [[]])))
    if name in CLOCKS and low.min() >= 0 and high.max() <= 1:  # it may not have wrapped round yet
        period = 1.0
    units = _normalisation(found.inputs[name])
    return Input(name, kind, units, float(low.min()), float(high.max()), period)


def _conservation(
    found: Tally, edges: list[Boundary], sizes: np.ndarray, data: Description, config: DataConfig
) -> tuple[tuple[int, ...], float, list[str]]:
    """The conserved channels, the weight of a point at a wall in their means, and the evidence."""

    # A large steady pattern, such as land filled with zeros, says nothing of what may change.
    changes = np.sqrt(np.mean(found.change**2, axis=tuple(range(data.ndim))))
    sizes = np.where(changes > 0, np.minimum(sizes, changes), sizes)

    def drift(on_the_wall: bool) -> np.ndarray:
        halved = [int(x.repeats_end if x.kind == PERIODIC else on_the_wall) for x in edges]
        return statistics.mean_drift(found.means_with(halved)) / sizes

    on_the_wall = bool(np.log(drift(True) + 1e-9).sum() < np.log(drift(False) + 1e-9).sum())
    drifts = drift(on_the_wall)
    conserved = drifts < statistics.CONSERVED_DRIFT + 1.5 * data.noise / np.sqrt(
        np.prod(data.shape)
    )
    evidence = [
        f"it moves by {percent(x) if x > 1e-6 else 'under 0.0001%'} of the fluctuations"
        for x in drifts
    ]
    if config.conserved is not None:
        for name in config.conserved:
            check_name(name, data.channels, "channel in data.conserved")
        conserved, evidence = np.isin(data.channels, config.conserved), ["declared"] * len(drifts)
    words = [
        f"its mean is {'conserved' if kept else 'not conserved'} ({why})"
        for kept, why in zip(conserved, evidence, strict=True)
    ]
    return tuple(np.flatnonzero(conserved).tolist()), 0.5 if on_the_wall else 1.0, words


def _describe_axis(data: Trajectories, axis: int, boundary: Boundary) -> str:
    words = [f"{boundary.kind} ({boundary.evidence})"]
    if boundary.repeats_end:
        words.append("stored with both end points")
    if axis in data.symmetric:
        words.append("shift symmetric")
    if axis in (data.layout.descending or ()):
        words.append("descending")
    return f"{data.axis_name(axis)}: {', '.join(words)}"
