"""What was read and concluded, for `imno inspect` and for a run."""

from typing import Any

import numpy as np

from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, counted, describe_shape
from imno_jax.data.coordinates import describe_step
from imno_jax.data.identity import identify
from imno_jax.data.reading import open_data
from imno_jax.data.splits import Split
from imno_jax.data.survey.conclusions import survey
from imno_jax.data.trajectories import Trajectories
from imno_jax.training.problem import Problem, examine, likely_history


def findings_of(problem: Problem) -> dict[str, str]:
    """What was read and concluded, by topic."""
    splits = problem.splits
    rows = {"Splits": f"{splits.method}: {splits}", "Scored over": counted(splits.horizon, "step")}
    return _reading(problem.data) | rows | problem.survey.findings


def inspect(config: DataConfig) -> dict[str, Any]:
    """The facts, with axes in the order of the file, and under "findings" all of it in words."""
    data, identity = identify(open_data(config))
    history = config.history or 1
    try:
        problem = examine(data, identity, config)
        found, findings = problem.survey, findings_of(problem)
        if not config.history:
            history, evidence = likely_history(problem)
            findings["History"] = evidence + "; training tries a longer history" * (history > 1)
    except InputError as error:  # data that are too few to train on are still worth a look
        found = survey(data, Split.whole(data), config)
        findings = _reading(data) | {"Splits": f"none: {error}"} | found.findings
    ordered, domain = data.layout.ordered, found.domain
    return {
        "format": data.format,
        "trajectories": data.count,
        "frames": data.frames,
        "shape": ordered(data.shape),
        "axes": ordered(tuple(map(data.axis_name, domain.space))),
        "boundaries": ordered(tuple(x.kind for x in found.boundaries)),
        "repeated_ends": ordered(tuple(x.repeats_end for x in found.boundaries)),
        "dt": data.dt,
        "spacing": data.spacing and ordered(data.spacing),
        "channels": data.channels,
        "conserved": [data.channels[channel] for channel in domain.conserved],
        "inputs": data.input_kinds,
        "masked": domain.masked,
        "history": history,
        "noise": found.description.noise,
        "left_out": dict(data.left_out),
        "findings": findings,
    }


def _reading(data: Trajectories) -> dict[str, str]:
    ordered, shortest = data.layout.ordered, int(data.lengths.min())
    frames = f"{data.frames:,}" if shortest == data.frames else f"{shortest:,} to {data.frames:,}"
    files = len({part.name for chain in data.chains for part in chain})
    channels = len(data.channels) - len(data.layout.complex)
    dtype = np.result_type(data.dtype, np.complex64) if data.layout.complex else data.dtype
    size = data.dtype.itemsize * int(data.lengths.sum()) * data.frame_values
    rows = {
        "Layout": data.format
        + (f", case {data.case}" if data.case else "")
        + (f", in {files:,} parts" if files > 1 else ""),
        "Trajectories": f"{data.count:,}",
        "Frames": frames + (f", {describe_step(data.dt, data.time_unit)} apart" if data.dt else ""),
        "Grid": describe_shape(ordered(data.shape)),
        "Read as": f"{(data.count, data.frames, *ordered(data.shape), channels)}, "
        f"{size / 1e6:,.1f} MB in {dtype}",
        "Left out": "; ".join(f"{name}: {why}" for name, why in data.left_out.items()),
    }
    if data.spacing:
        rows["Grid"] += f", spacing {' x '.join(f'{d:.6g}' for d in ordered(data.spacing))}"
    return {key: x for key, x in rows.items() if x}
