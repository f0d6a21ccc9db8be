"""Train on other people's files, as they are.

python experiments/data/public_files.py FOLDER [NAME ...]. docs/results.md says whose they are. The
only settings are the axes of the two bare arrays.
"""

import sys
import time
from pathlib import Path

from imno_jax import Config
from imno_jax.core.devices import start
from imno_jax.core.files import write_json
from imno_jax.workflows.run import run

RESULTS = Path(__file__).parents[1] / "results/public"
FILES = {
    "KS.mat": {},
    "KdV.mat": {},
    "AC.mat": {},
    "NLS.mat": {},
    "burgers_shock.mat": {},
    "heat_90.npy": {"axes": "xt"},
    "mrcosts-real-data-example.nc": {},
    "A1B_north_america.nc": {},
    "ostia_monthly.nc": {},
    "monthly_navy_winds.cdf": {},
    "era5_t2m_uk.npz": {"axes": "tyx"},
    "radar": {},
}

if __name__ == "__main__":
    start(all_cores=True)
    for name in sys.argv[2:] or FILES:
        config = Config().updated({"source": Path(sys.argv[1]) / name, **FILES[name]})
        started = time.monotonic()
        _, results = run(config, Path("runs/public") / Path(name).stem)
        kept = {key: results["test"][key] for key in ("error", "baselines", "steps", "forecasts")}
        kept |= {"verdict": results["verdict"], "seconds": time.monotonic() - started}
        write_json(RESULTS / f"{Path(name).stem}.json", kept)
