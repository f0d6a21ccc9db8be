"""The Well's layout."""

import h5py
import numpy as np

from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats import cf
from imno_jax.data.formats.common import Source, assemble, variable
from imno_jax.data.trajectories import Trajectories


def is_well(file: h5py.File) -> bool:
    return "dimensions" in file and "t0_fields" in file


def read_well(source: Source, file: h5py.File) -> Trajectories:
    """Scalar, vector and tensor fields that change in time become channels."""
    dimensions = file["dimensions"]
    names = _names(dimensions.attrs["spatial_dims"])
    space, variables, parameters = "xyz"[: len(names)], {}, {}
    for rank in range(3):
        group = file[f"t{rank}_fields"]
        for name in _names(group.attrs["field_names"]):
            array, axes = group[name], _leading_axes(group[name])
            varying = space
            if (
                array.ndim < len(axes) + len(space) + rank
            ):  # it leaves out the axes it is uniform on
                varying = "".join(np.array(list(space))[np.array(array.attrs["dim_varying"], bool)])
            variables[name] = variable(source, name, array, axes + varying + "c" * rank, array.name)
    usual = [name for name, x in variables.items() if "t" in x.axes]
    for name, array in file.get("scalars", {}).items():
        if "t" in (axes := _leading_axes(array)):
            variables[name] = variable(source, name, array, axes, array.name)
        else:
            parameters[name] = array[()]
    periodic = {
        names.index(name)
        for condition in file.get("boundary_conditions", {}).values()
        for name in _names(condition.attrs["associated_dims"])
        if cf.text(condition.attrs["bc_type"]).lower() == "periodic"
    }
    stored = zip("t" + space, ["time", *names], strict=True)
    coordinates = {axis: Coordinate.of(name, dimensions[name][()]) for axis, name in stored}
    return assemble(
        source,
        variables,
        usual,
        coordinates,
        parameters,
        format="The Well",
        periodic=tuple(sorted(periodic)),
    )


def _leading_axes(array: h5py.Dataset) -> str:
    flags = {"n": "sample_varying", "t": "time_varying"}
    return "".join(axis for axis, flag in flags.items() if array.attrs.get(flag))


def _names(attribute: object) -> list[str]:
    return [str(cf.text(name)) for name in np.atleast_1d(np.asarray(attribute))]
