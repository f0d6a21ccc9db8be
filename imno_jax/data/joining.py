"""Several files as one data set: more runs, or later frames of the same runs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import PurePath
from typing import Any

import numpy as np

from imno_jax.core.errors import InputError, describe_shape
from imno_jax.data.coordinates import plain_units
from imno_jax.data.formats.common import GRID_PARAMETERS
from imno_jax.data.storage import Part
from imno_jax.data.trajectories import Chain, Trajectories

LAST_NUMBER = r"(\d+)(?=\D*$)"
SAME = 1e-4
"""Stated numbers that differ by less than this share are the same but for their rounding."""


def join(files: Sequence[Trajectories], continue_runs: bool, states: bool) -> Trajectories:
    """The runs of all files. With `states`, single frames with no time stay separate runs."""
    first = files[0]
    for other in files[1:]:
        _check_alike(first, other)
    parts = [data.first_part for data in files]
    chains: list[Chain] = []
    sizes = Counter(PurePath(part.name).parent for part in parts)

    def place(part: Part) -> tuple[PurePath, str | None]:
        """A folder holds a run, unless all that it holds is one file."""
        folder = PurePath(part.name).parent
        return folder if sizes[folder] > 1 or not part.time else folder.parent, part.split

    for _, group in groupby(parts, place):
        together = list(group)
        chains += _chained(together, states) if continue_runs else [(x,) for x in together]
    for chain in chains:
        _check_numbering(chain)
    is_complex = sorted({channel for data in files for channel in data.layout.complex})
    data = replace(
        first,
        chains=tuple(chains),
        layout=replace(first.layout, complex=tuple(is_complex)),
        left_out={name: why for data in files for name, why in data.left_out.items()},
    )
    if len(chains[0]) > 1 and (times := data.times(0)):
        step = times.steps(str(PurePath(first.name).parent), "t")[0]
        data = replace(data, dt=float(f"{step:.6g}"))
    return data


def differing_parameters(data: Trajectories) -> list[str]:
    """The stated parameters that are not the same for all runs."""
    firsts = [chain[0] for chain in data.chains]
    names = []
    for name in dict.fromkeys(name for part in firsts for name in part.parameters):
        values = np.concatenate([part.parameters.get(name, []) for part in firsts])
        if np.ptp(values) > SAME * np.abs(values).max():
            if lacking := [part.name for part in firsts if name not in part.parameters]:
                raise InputError(f"{name} differs between the files, and {lacking[0]} lacks it.")
            names.append(name)
    return names


def _chained(parts: list[Part], states: bool) -> list[Chain]:
    starts = [part.time.instants[0] for part in parts if part.time]
    if len(set(starts)) == len(parts):  # times are a better order than names
        parts = [parts[index] for index in np.argsort(starts)]
    chains = [[parts[0]]]
    for part in parts[1:]:
        if later := _continuation(chains[-1][-1], part, states):
            chains[-1].append(later)
        else:
            chains.append([part])
    return [tuple(chain) for chain in chains]


def _continuation(before: Part, part: Part, states: bool) -> Part | None:
    """`part` as the next frames of the runs in `before`, if it is that."""
    stated = [name for name in part.parameters if name not in GRID_PARAMETERS]
    if before.count != part.count or not all(
        np.array_equal(part.parameters[name], before.parameters.get(name, ())) for name in stated
    ):
        return None
    single_frames = len(before.frames) == len(part.frames) == 1
    if not (before.time and part.time):
        return part if single_frames and not states and _series(before) == _series(part) else None
    gap = part.time.instants[0] - before.time.instants[-1]
    if single_frames:
        return part if gap > 0 else None
    step = np.diff((before if len(before.frames) > 1 else part).time.instants).mean()  # type: ignore[union-attr]
    repeated = round(-gap / step) + 1  # a restart may begin with frames that are already there
    if 0 < repeated < min(len(part.frames), len(before.frames)):
        ours = _first_values(before, before.frames[-1])
        theirs = _first_values(part, part.frames[repeated - 1])
        if not np.allclose(ours, theirs, rtol=1e-4, atol=0, equal_nan=True):
            return None
        kept = part.frames[repeated:]
        return replace(part, frames=kept, time=part.time[kept])
    return part if abs(gap - step) < 0.11 * step else None  # months differ by a tenth


def _first_values(part: Part, frame: int) -> np.ndarray:
    field, cuts = part.fields[0], {"t": slice(frame, frame + 1)} | dict.fromkeys("xyz", slice(None))
    with part.open() as file:
        return field.read(file[field.key], 0, cuts)


def _series(part: Part) -> tuple[str, ...]:
    """A file's name without its last number, which counts the frames."""
    return tuple(re.split(LAST_NUMBER, PurePath(part.name).stem)[::2])


def _check_numbering(chain: Chain) -> None:
    """Frames with no times are evenly spaced only if the numbers in their names are."""
    numbers = [int(x) for part in chain for x in re.findall(LAST_NUMBER, PurePath(part.name).stem)]
    steps = np.diff(numbers)
    if not chain[0].time and len(set(steps)) > 1:
        raise InputError(f"A frame seems to be missing after {chain[steps.argmax()].name}.")


def _check_alike(first: Trajectories, other: Trajectories) -> None:
    def summary(data: Trajectories) -> str:
        names = (name for variable in data.first_part.fields for name in variable.channels)
        text = f"{', '.join(names)} on {describe_shape(data.shape)} points"
        described: tuple[Any, ...] = (*data.first_part.fields, *filter(None, data.coordinates))
        text += "".join(
            f", {x.name} in {unit}" for x in described if (unit := plain_units(x.attrs))
        )
        if data.layout.descending:
            text += f", descending along axes {data.layout.descending}"
        if data.case:
            words = {key: x for key, x in data.physics.items() if isinstance(x, str)}
            text += f", case {data.case}" + (f" with {words}" if words else "")
        if data.periodic is not None:
            text += f", periodic axes {data.periodic}"
        return text + "".join(f", the {kind} {name}" for name, kind in kinds(data).items())

    def kinds(data: Trajectories) -> dict[str, str]:
        return {name: variable.kind for name, variable in data.first_part.inputs.items()}

    if summary(first) != summary(other):
        raise InputError(
            f"The files differ: {first.name} has {summary(first)}, "
            f"but {other.name} has {summary(other)}. data.fields can choose and order the fields."
        )
