"""The Well's layout."""

import h5py
import numpy as np

from imno_jax.data.formats.common import Source, assemble, text, variable
from imno_jax.data.trajectories import Trajectories


def is_well(file: h5py.File) -> bool:
    return "dimensions" in file and "t0_fields" in file


def read_well(source: Source, file: h5py.File) -> Trajectories:
    """Scalar, vector and tensor fields become channels. Steady ones must be asked for."""
    dimensions = file["dimensions"]
    names = _names(dimensions.attrs["spatial_dims"])
    space, fields = "xyz"[: len(names)], {}
    for rank in range(3):
        group = file[f"t{rank}_fields"]
        for name in _names(group.attrs["field_names"]):
            flags = group[name].attrs
            axes = "n" * int(flags["sample_varying"]) + "t" * int(flags["time_varying"])
            fields[name] = variable(
                source, group[name].name, group[name], axes + space + "c" * rank
            )
    chosen = source.choose(list(fields), [name for name, v in fields.items() if "t" in v.axes])
    layout = "The Well"
    if left_out := [name for name in fields if name not in chosen]:
        layout += f", leaving out {', '.join(left_out)} (see data.fields)"
    stored = zip("t" + space, ["time", *names], strict=True)
    coordinates = {axis: dimensions[name][()] for axis, name in stored}
    periodic = {
        names.index(name)
        for condition in file.get("boundary_conditions", {}).values()
        for name in _names(condition.attrs["associated_dims"])
        if text(condition.attrs["bc_type"]).lower() == "periodic"
    }
    variables = [fields[name] for name in chosen]
    return assemble(source, variables, layout, coordinates, periodic=tuple(sorted(periodic)))


def _names(attribute: object) -> list[str]:
    return [text(name) for name in np.atleast_1d(np.asarray(attribute))]
