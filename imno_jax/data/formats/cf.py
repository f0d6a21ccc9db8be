"""The CF conventions: what an array's attributes say about its values and its axes."""

import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import h5py
import numpy as np

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
LIMITS = ("valid_range", "valid_min", "valid_max")
DEFAULT_FILL = {"f": 9.969209968386869e36, "i2": -32767, "i4": -2147483647, "u2": 65535}
"""What NetCDF leaves where nothing was written."""

AXIS_NAMES = {
    "n": r"(samples?|trajector(y|ies)|runs?|members?|batch|ens(emble)?|reali[sz]ations?|number)",
    "t": r"(t|tt|nt|.*times?|time_.*|steps?|timesteps?|frames?|snapshots?|iterations?)",
    "x": r"(x|xx|nx|x[ct]|r?lon|longitude|west_east)",
    "y": r"(y|yy|ny|y[ct]|r?lat|latitude|south_north)",
    "z": r"(z|zz|nz|depth|height|altitude|lev(el)?|bottom_top)",
    "c": r"(channels?|components?|variables?|fields?|species)",
}


def axis_of(name: str, attrs: Mapping[str, Any] = {}) -> str | None:
    """The letter of the axis that a dimension or a coordinate stands for, if it can be told."""
    units, standard = (str(attrs.get(key, "")).lower() for key in ("units", "standard_name"))
    if str(attrs.get("axis", "")).lower() in ("t", "x", "y", "z"):
        return str(attrs["axis"]).lower()
    if " since " in units:
        return "t"
    if direction := re.match("degrees?_?([en])", units):
        return "x" if direction[1] == "e" else "y"
    for word in (standard, re.sub("-coordinate$|_hash_.*", "", name.lower())):
        for axis, pattern in AXIS_NAMES.items():
            if re.fullmatch(pattern, word):
                return axis
    return None


def text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def attributes(array: Any) -> dict[str, Any]:
    """Those that are plain text or numbers. HDF5 keeps its own bookkeeping among them."""
    attrs = getattr(array, "attrs", {})
    own = ("CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "DIMENSION_LABELS")
    return {key: text(attrs[key]) for key in attrs if key not in own and "Netcdf4" not in str(key)}


def dimension_names(array: Any) -> tuple[str, ...]:
    """The name of each axis, or "" for one that has none."""
    if isinstance(array, h5py.Dataset):
        scales = (dim[0].name.rpartition("/")[2] if len(dim) else "" for dim in array.dims)
        return tuple(dim.label or scale for dim, scale in zip(array.dims, scales, strict=True))
    names = map(str, getattr(array, "dims", [""] * array.ndim))
    return tuple("" if re.fullmatch(r"(phony_)?dim_\d+", name) else name for name in names)


def decoder(array: Any) -> tuple[Callable[[np.ndarray], np.ndarray], bool]:
    """A function from stored values to real ones, and whether there is a code for a missing one."""
    attrs, encoding = attributes(array), getattr(array, "encoding", {})
    packing: dict[str, Any] = {key: np.squeeze(attrs[key])[()] for key in PACKING if key in attrs}
    for key in {"_FillValue", "missing_value"} & set(packing) if array.dtype.kind == "f" else ():
        packing[key] = np.asarray(packing[key]).astype(array.dtype)[()]  # rounded as the values are
    if "_Unsigned" in packing:
        packing["_Unsigned"] = str(packing["_Unsigned"]).lower()
    codes = [(attrs | encoding).get(key) for key in ("_FillValue", "missing_value")]
    marks_gaps = any(code is not None and np.isfinite(code).any() for code in codes)
    is_netcdf = bool(encoding) or any(dimension_names(array))
    if is_netcdf and "_FillValue" not in attrs and "_Unsigned" not in attrs:
        kind = array.dtype.kind
        if fill := DEFAULT_FILL.get(kind) or DEFAULT_FILL.get(f"{kind}{array.dtype.itemsize}"):
            with np.errstate(over="ignore"):
                packing["_FillValue"] = array.dtype.type(fill)
    attrs = {key: x for key, x in attrs.items() if not (key in LIMITS and isinstance(x, str))}
    limited = any(key in attrs for key in LIMITS)
    if not (packing or limited):
        return np.asarray, False
    low, high = _valid_range(attrs, attrs | encoding) if limited else (-np.inf, np.inf)

    def decode(stored: np.ndarray) -> np.ndarray:
        values = _unpacked(stored, packing)
        return np.where((values < low) | (values > high), np.nan, values) if limited else values

    return decode, marks_gaps or limited


def _unpacked(stored: np.ndarray, packing: Mapping[str, Any]) -> np.ndarray:
    import xarray

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xarray.SerializationWarning)  # of several fill values
        packed = xarray.Variable("i", stored.ravel(), dict(packing))
        values = xarray.conventions.decode_cf_variable("v", packed, decode_times=False).values
    return values.reshape(stored.shape)


def _valid_range(attrs: Mapping[str, Any], packing: Mapping[str, Any]) -> tuple[float, float]:
    """Limits that are whole numbers are packed like the values, so they are unpacked like them."""
    scaling = {k: np.ravel(packing[k])[0] for k in ("scale_factor", "add_offset") if k in packing}
    scaling |= {"_Unsigned": str(packing["_Unsigned"]).lower()} if "_Unsigned" in packing else {}
    given = attrs.get(
        "valid_range", (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf))
    )
    limits = [np.ravel(limit) for limit in given]
    low, high = (float((_unpacked(x, scaling) if x.dtype.kind in "iu" else x)[0]) for x in limits)
    if scaling.get("scale_factor", 1) < 0 and any(x.dtype.kind in "iu" for x in limits):
        low, high = (x if np.isfinite(x) else -x for x in (high, low))
    return low - 1e-6 * abs(low), high + 1e-6 * abs(high)
