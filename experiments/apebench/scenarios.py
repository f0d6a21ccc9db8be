"""APEBench's data, made by its own package. This runs in an environment of its own.

python scenarios.py lists the scenarios, and python scenarios.py NAME FOLDER writes one.
"""

import sys
from pathlib import Path

import apebench
import jax
import numpy as np

SCORED_STEPS = 100


def name_of(settings):
    return f"{settings.get('num_spatial_dims', 1)}d_{settings['scenario']}"


SCENARIOS = {name_of(x): x for x in apebench.scraper.CURATION_APEBENCH_V1}
SCENARIOS["2d_phy_kolm_flow_64"] = SCENARIOS["2d_phy_kolm_flow"] | {"num_points": 64}

if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*SCENARIOS)
        sys.exit()
    jax.config.update("jax_threefry_partitionable", False)  # as it was when they were published
    settings = dict(SCENARIOS[sys.argv[1]], test_temporal_horizon=SCORED_STEPS)
    scenario = apebench.scenarios.scenario_dict[settings.pop("scenario")](**settings)
    for split, make in {"train": scenario.get_train_data, "test": scenario.get_test_data}.items():
        np.save(Path(sys.argv[2]) / f"{split}.npy", np.moveaxis(np.asarray(make()), 2, -1))
