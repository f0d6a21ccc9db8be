"""Score the shipped models on PDEBench's files: python experiments/data/pdebench.py FOLDER."""

import sys
from pathlib import Path

import imno_jax
from imno_jax.core.files import write_json

FILES = {
    "burgers": "1D_Burgers_Sols_Nu0.01.hdf5",
    "burgers_sharp": "1D_Burgers_Sols_Nu0.002.hdf5",
    "cns_1d": "1D_CFD_Rand_Eta0.1_Zeta0.1_periodic_Train.hdf5",
    "cns_2d": "2D_CFD_Rand_M0.1_Eta0.01_Zeta0.01_periodic_128_Train.hdf5",
}

if __name__ == "__main__":
    results = {}
    for case, file in FILES.items():
        scores = imno_jax.evaluate(imno_jax.load(case), Path(sys.argv[1]) / file)
        results[case] = {
            key: scores[key] for key in ("forecasts", "steps", "rel_l2", "median_rel_l2")
        }
        print(case, results[case])
    write_json(Path(__file__).parents[1] / "results/pdebench.json", results)
