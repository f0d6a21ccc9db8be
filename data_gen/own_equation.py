"""Your own equation, from data to report: python data_gen/own_equation.py [FOLDER] [UPDATES]."""

import sys
from pathlib import Path

import numpy as np

import imno_jax
from imno_jax.pdes.random_fields import gaussian


def kdv_burgers(grid, *, viscosity, dispersion):
    """u_t + u u_x = ν u_xx - δ u_xxx."""
    (dx,) = grid.gradient
    return imno_jax.Equation(
        grid,
        linear=viscosity * grid.laplacian - dispersion * dx**3,
        nonlinear=lambda u: -dx * grid.dealias * grid.forward(grid.inverse(u) ** 2) / 2,
    )


CASE = imno_jax.Case(
    "kdv_burgers",
    kdv_burgers,
    initial=lambda rng, grid: gaussian(rng, grid, 0.4 * np.exp(grid.laplacian / 8)),
    grid=imno_jax.Grid(shape=(64,), lengths=(2 * np.pi,)),
    dt=0.2,
    physics={"viscosity": 0.05, "dispersion": 0.02},
    symmetric=(0,),
)


def main(folder="runs/kdv_burgers", updates=3000):
    data = imno_jax.generate(CASE, Path(folder) / "data.h5", overwrite=True)
    model = imno_jax.fit(data, workdir=folder, steps=updates, windows=1)
    print(f"Test error {imno_jax.evaluate(model)['rel_l2']:.3%}. Report: {folder}/report.html")


if __name__ == "__main__":
    main(*sys.argv[1:])
