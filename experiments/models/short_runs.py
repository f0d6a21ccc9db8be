"""Train every model briefly on a 1D and a 2D case, to show that each learns.

These are small models on five-step forecasts, so the errors do not rank the families.
"""

import imno_jax
from imno_jax.schema.domain import Domain

SMALL = {"width": 12, "modes": 8, "levels": 2}
RUN = {"frames": 6, "steps": 300, "batch": 4, "validations": 1, "optimizer": "adam", "rate": 5e-3}
DATA = {
    "burgers": {"samples": 200, "space_stride": 4},
    "kolmogorov": {"samples": 100, "space_stride": 4},
}


def errors(name, case):
    model = imno_jax.MODELS[name]
    size = {key: value for key, value in SMALL.items() if key in model.defaults(Domain((64,)))}
    size |= {"without": "flow"} if name.endswith("_plus") else {}
    trained = imno_jax.fit(
        case, model=name, windows=1 if model.block == 1 else 5, **size, **RUN, **DATA[case]
    )
    scores = imno_jax.evaluate(trained)
    return f"{scores['rel_l2']:.1%} (persistence {scores['persistence_rel_l2']:.1%})"


if __name__ == "__main__":
    for name in imno_jax.MODELS:
        print(f"{name:<16}", *(f"{case} {errors(name, case):<30}" for case in DATA), flush=True)
