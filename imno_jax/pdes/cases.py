"""The sixteen cases of the two papers."""

from dataclasses import replace
from math import pi

from imno_jax.core.errors import check_name
from imno_jax.pdes import (
    burgers,
    compressible,
    flames,
    kolmogorov,
    kuramoto_sivashinsky,
    nonlocal_burgers,
)
from imno_jax.pdes.case import Case
from imno_jax.spectral import Grid


def _burgers(name: str, nu: float) -> Case:
    return Case(
        name,
        burgers.equation,
        burgers.initial,
        Grid((256,), (1.0,), origin=0.5 / 1024),  # every fourth of PDEBench's cell centres
        dt=0.05,
        samples=10_000,
        physics={"viscosity": nu / pi},  # PDEBench divides the ν in its file names by π
        symmetric=(0,),
        resolution=burgers.resolution,
        positive=("viscosity",),
        refine=4,
    )


def _nonlocal_burgers(name: str, forcing: float) -> Case:
    return replace(
        _burgers(name, nu=0.01),
        equation=nonlocal_burgers.equation,
        grid=Grid((256,), (1.0,)),
        physics={"viscosity": 0.01, "forcing": forcing},
        symmetric=(),
        resolution=nonlocal_burgers.resolution,
    )


def _ks(name: str, length: float) -> Case:
    return Case(
        name,
        kuramoto_sivashinsky.equation,
        kuramoto_sivashinsky.initial,
        Grid((256,), (length,)),
        dt=1.0,
        samples=10_000,
        symmetric=(0,),
        resolution=kuramoto_sivashinsky.resolution,
    )


def _kolmogorov(name: str, viscosity: float) -> Case:
    return Case(
        name,
        kolmogorov.equation,
        kolmogorov.initial,
        Grid((64, 64), (2 * pi, 2 * pi)),
        dt=1.0,
        frames=21,
        physics={"viscosity": viscosity, "forcing": 0.1},
        channels=("vorticity",),
        symmetric=(0,),
        resolution=kolmogorov.resolution,
        positive=("viscosity",),
    )


def _flame(name: str, beta: float, ndim: int = 1) -> Case:
    return Case(
        name,
        flames.michelson_sivashinsky if "_ms_" in name else flames.kuramoto_sivashinsky,
        flames.initial,
        Grid((256,) if ndim == 1 else (128, 128), (2 * pi,) * ndim, origin=-pi),
        dt=0.15 if ndim == 1 else 0.074,
        frames=1001 if ndim == 1 else 2001,
        samples=300 if ndim == 1 else 10,
        physics={"beta": beta},
        channels=("displacement",),
        symmetric=tuple(range(ndim)),
        resolution=flames.resolution,
        positive=("beta",),
        double=True,  # rounding errors grow into wrinkles on an unstable front
        horizon=20,
    )


_CNS_1D = Case(
    "cns_1d",
    compressible.equation,
    compressible.initial_1d,
    Grid((128,), (2.0,), origin=-1 + 1 / 1024),
    dt=0.02,
    frames=51,
    samples=10_000,
    physics={"eta": 0.1, "zeta": 0.1, "stress": "pdebench"},
    channels=("density", "pressure", "Vx"),
    symmetric=(0,),
    resolution=compressible.resolution,
    refine=8,
    admissible=compressible.is_physical,
    standardised=True,
)
_CNS_2D = replace(
    _CNS_1D,
    name="cns_2d",
    initial=compressible.initial_2d,
    grid=Grid((64, 64), (1.0, 1.0), origin=0.5 / 128),
    dt=0.05,
    frames=21,
    samples=1000,
    physics={"eta": 0.01, "zeta": 0.01, "stress": "pdebench", "mach": 0.1},
    channels=("density", "pressure", "Vx", "Vy"),
    symmetric=(0, 1),
    refine=1,
)

SHIPPED = {
    case.name: case
    for case in (
        _burgers("burgers", nu=0.01),
        _burgers("burgers_sharp", nu=0.002),
        _nonlocal_burgers("nonlocal_burgers", forcing=0.0),
        _nonlocal_burgers("nonlocal_burgers_forced", forcing=1.0),
        _ks("ks_4pi", 4 * pi),
        _ks("ks_8pi", 8 * pi),
        _CNS_1D,
        _CNS_2D,
        _kolmogorov("kolmogorov", viscosity=0.1),
        _kolmogorov("kolmogorov_turbulent", viscosity=0.001),
        _flame("flame_ms_10", beta=10.0),
        _flame("flame_ms_40", beta=40.0),
        _flame("flame_ks_10", beta=10.0),
        _flame("flame_ks_40", beta=40.0),
        _flame("flame_ms_2d", beta=15.0, ndim=2),
        _flame("flame_ks_2d", beta=15.0, ndim=2),
    )
}
CASES = dict(SHIPPED)
"""The cases by name. Users may add their own."""


def get_case(case: str | Case) -> Case:
    if isinstance(case, Case):
        return case
    check_name(case, CASES, "case")
    return CASES[case]
