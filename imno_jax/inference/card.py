"""What a model says about itself."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imno_jax.core.arrays import PyTree
from imno_jax.core.errors import counted, describe_range, percent


def _fact(default: Any = None) -> Any:
    """No fact changes a forecast, so none takes part in comparisons, and `jit` ignores them."""
    return field(default=default, compare=False)


@dataclass(frozen=True)
class Card:
    """How a model was made, how good it is, and what it is valid for.

    Attributes:
        config: Every setting of the run, the seed among them.
        findings: What was read and concluded, by topic.
        verdict: What the test split showed, in words.
        equation: See `Surrogate.equation`.
        errors: The papers' test error, by number of steps.
        expected_error: See `Surrogate.expected_error`. It rests on `expected_from` forecasts.
        single_state_error: For a model with a history, its validation error from a single state,
            if that beats persistence.
        valid: For each channel, the range of its `values` and of its spatial `means` in training.
        switch: The residual below which the manifold takes over a fast-forward, if it ever does.
        manifold: In words, what the manifold was trained on and how good it is.
        baseline: The weights of DMD on the same training data, with their time mean.
    """

    config: Mapping[str, Any] = _fact()
    version: str | None = _fact()
    commit: str | None = _fact()
    hardware: str | None = _fact()
    train_seconds: float | None = _fact()
    train_frames: int = _fact(0)
    findings: Mapping[str, str] | None = _fact()
    verdict: Sequence[str] = _fact(())
    equation: str = _fact("")
    errors: Mapping[str, float] | None = _fact()
    expected_error: Sequence[float] | None = _fact()
    expected_from: int = _fact(0)
    single_state_error: float | None = _fact()
    valid: Mapping[str, Mapping[str, list[float]]] | None = _fact()
    switch: float | None = _fact()
    manifold: str = _fact("It has no manifold that stands alone.")
    baseline: PyTree = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        data, train = self.config["data"], self.config["train"]
        commit = f", commit {self.commit}" if self.commit else ""
        errors = (f"{percent(x)} over {steps} steps" for steps, x in (self.errors or {}).items())
        rows = {
            "Model": f"{self.config['model']['name']} on {data['source'] or 'an array'}",
            "Verdict": " ".join(self.verdict),
            "Equation": self.equation,
            "Relative L2": ", ".join(errors),
            "Expected": self._describe_expected_error(),
            "Valid for": "; ".join(
                f"{name} {describe_range(*x['values'])}, with a mean {describe_range(*x['means'])}"
                for name, x in (self.valid or {}).items()
            ),
            "Manifold": self.manifold,
            "Made by": f"imno-jax {self.version}{commit}",
            "Training": f"seed {train['seed']}, at most {train['steps']:,} updates, in "
            f"{self.train_seconds or 0:.0f} s on {self.hardware}",
        }
        return as_table(rows | dict(self.findings or {}))

    def _describe_expected_error(self) -> str:
        if not self.expected_error:
            return ""
        steps = sorted({-(-len(self.expected_error) // share) for share in (10**9, 4, 2, 1)})
        errors = ", ".join(f"{percent(self.expected_error[x - 1])} at step {x}" for x in steps)
        return (
            f"90% of forecasts stay under {errors} "
            f"({counted(self.expected_from, 'validation forecast')})"
        )


def as_table(rows: Mapping[str, str]) -> str:
    return "\n".join(
        f"{key:<13} {value}".replace("\n", "\n" + 14 * " ") for key, value in rows.items() if value
    )


def source_commit() -> str | None:
    """The commit of the checkout that this package runs from, if it runs from one."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
