"""What a model says about itself."""

import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def _fact(default: Any = None) -> Any:
    """No fact changes a forecast, so none takes part in comparisons, and `jit` ignores them."""
    return field(default=default, compare=False)


@dataclass(frozen=True)
class Card:
    """How a model was made, how good it is, and what it is valid for.

    Attributes:
        config: Every setting of the run, the seed among them.
        errors: The test error, by number of steps.
        valid: For each channel, the range of its `values` and of its spatial `means` in training.
        switch: The residual below which the manifold takes over a fast-forward, if it ever does.
        manifold: In words, what the manifold was trained on and how good it is.
    """

    config: Mapping[str, Any] = _fact()
    version: str | None = _fact()
    commit: str | None = _fact()
    hardware: str | None = _fact()
    train_seconds: float | None = _fact()
    errors: Mapping[str, float] | None = _fact()
    valid: Mapping[str, Mapping[str, list[float]]] | None = _fact()
    switch: float | None = _fact()
    manifold: str = _fact("It has no manifold that stands alone.")

    def __str__(self) -> str:
        data, train = self.config["data"], self.config["train"]
        rows = {
            "model": f"{self.config['model']['name']} on {data['source'] or 'an array'}",
            "made by": f"imno-jax {self.version}" + f", commit {self.commit}" * bool(self.commit),
            "training": f"seed {train['seed']}, {train['steps']:,} updates in "
            f"{self.train_seconds or 0:.0f} s on {self.hardware}",
            "test error": ", ".join(
                f"{100 * error:.3g}% over {steps} steps"
                for steps, error in (self.errors or {}).items()
            ),
            "valid for": "; ".join(
                "{} from {:.3g} to {:.3g}, with a mean from {:.3g} to {:.3g}".format(
                    name, *ranges["values"], *ranges["means"]
                )
                for name, ranges in (self.valid or {}).items()
            ),
            "manifold": self.manifold,
        }
        return "\n".join(f"{key:<12}{value}" for key, value in rows.items() if value)


def source_commit() -> str | None:
    """The commit of the checkout that this package runs from, if it runs from one."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
