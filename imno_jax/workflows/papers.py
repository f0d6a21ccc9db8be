"""Each cell of both papers' tables: its published error, and the protocol that gave it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from imno_jax.core.config import Config
from imno_jax.core.errors import check_name
from imno_jax.pdes.cases import CASES


@dataclass(frozen=True)
class Cell:
    """`published` is in percent. `settings` are what sets the cell apart within its paper."""

    table: str
    case: str
    steps: int
    column: str
    published: float
    settings: Mapping[str, Any]

    @property
    def name(self) -> str:
        return f"{self.table}/{self.case}/{self.steps}/{self.column}"

    @property
    def config(self) -> Config:
        protocol = _imno_protocol if self.table.startswith("imno") else _flame_protocol
        return Config().updated({"source": self.case, **protocol(self), **self.settings})


def _imno_protocol(cell: Cell) -> dict[str, Any]:
    """500 epochs of 160 batches of full rollouts, with the rate halved every 100."""
    case = CASES[cell.case]
    wider = cell.case == "cns_1d" and cell.column.startswith("imno")
    return {
        "data": {"frames": cell.steps + 1, "scale": None if case.standardised else 1.0},
        "model": {"latent": 64 if wider else None},
        "train": {
            "steps": 80_000,
            "batch": 50 if case.grid.ndim == 1 else 5,
            "windows": (0,),
            "loss": "squared",
            "optimizer": "adam",
            "rate": 1e-3,
            "halvings": 4,
            "weight_decay": 1e-4,
            "epsilon": 1e-8,
            "clip": 0.0,
            "early": 0.0,
            "long_run": 0,
            "validations": 500,
        },
    }


def _flame_protocol(cell: Cell) -> dict[str, Any]:
    """1,000 epochs of 20-step windows, in the authors' variable φ/β (φ/2 in 2D).

    They sum the loss over the batch. For its mean, decay, clipping and ε divide by the batch size.
    """
    case = CASES[cell.case]
    flat = case.grid.ndim == 1
    batch = 512 if flat else 32
    return {
        "data": {"scale": case.physics["beta"]}
        if flat
        else {"scale": 2.0, "samples": 55, "frames": 5880},  # 45 runs for training
        "train": {
            "steps": 24_000 if flat else 394_000,
            "batch": batch,
            "windows": (20,),
            "stride": 20 if flat else 21,
            "first_frame": 0.0,
            "loss": "relative",
            "optimizer": "adam",
            "rate": 2.5e-3,
            "halvings": 9,
            "weight_decay": 1e-4 / batch,
            "epsilon": 1e-8 / batch,
            "clip": 30 / batch,
            "early": 0.0,
            "long_run": 0,
            "validations": 100,
        },
    }


# Columns: FNO, RNO, then IMNO with α = 0.1 and α = 0; table 4 has α = 1 before those.
_IMNO_TABLES: dict[str, dict[tuple[str, int], tuple[float, ...]]] = {
    "imno1": {
        ("burgers_sharp", 10): (2.91, 3.55, 2.25, 1.94),
        ("burgers", 10): (1.35, 1.79, 1.16, 0.78),
        ("burgers_sharp", 40): (53.3, 4.12, 2.45, 1.95),
        ("burgers", 40): (67.4, 1.80, 1.46, 0.85),
    },
    "imno2": {
        ("nonlocal_burgers", 10): (0.59, 0.89, 0.51, 0.43),
        ("nonlocal_burgers_forced", 10): (0.77, 1.10, 0.54, 0.48),
        ("nonlocal_burgers", 40): (16.60, 1.14, 0.58, 0.41),
        ("nonlocal_burgers_forced", 40): (26.71, 2.36, 1.16, 1.00),
    },
    "imno3": {
        ("ks_4pi", 20): (1.04, 0.42, 0.52, 0.46),
        ("ks_8pi", 20): (1.74, 1.19, 4.25, 2.99),
        ("ks_4pi", 40): (87.67, 2.19, 0.89, 0.84),
        ("ks_8pi", 40): (94.17, 13.99, 41.21, 35.58),
    },
    "imno4": {
        ("cns_1d", 25): (12.05, 3.24, 5.12, 3.54, 2.69),
        ("cns_1d", 50): (84.47, 4.79, 4.49, 4.33, 3.53),
    },
    "imno5": {
        ("cns_2d", 10): (25.64, 20.71, 10.46, 10.48),
        ("cns_2d", 20): (52.46, 24.73, 14.73, 14.68),
    },
    "imno6": {
        ("kolmogorov", 10): (3.43, 6.13, 3.76, 2.96),
        ("kolmogorov", 20): (3.10, 5.16, 3.94, 2.75),
    },
}

# Validation errors. The last four columns of table 2 are its first four without skip connections.
_FLAME_COLUMNS = ("kfno", "kfno_spacetime", "kfno_linear", "fno_flame", "kcnn", "cnn")
_FLAME_TABLE_1 = {"flame_ms_2d": (0.15, 0.30), "flame_ks_2d": (0.25, 0.53)}
_FLAME_TABLE_2 = {
    "flame_ms_40": (0.63, 0.51, 2.2, 2.8, 3.0, 4.0, 2.5, 3.0, 3.0, 3.1),
    "flame_ms_10": (0.11, 0.058, 0.25, 0.34, 0.90, 3.6),
    "flame_ks_40": (0.075, 0.061, 0.34, 0.25, 0.61, 2.1),
    "flame_ks_10": (0.082, 0.078, 0.22, 0.23, 1.2, 1.9),
}


def _cells() -> Iterator[Cell]:
    columns: list[tuple[str, dict[str, Any]]]
    for table, rows in _IMNO_TABLES.items():
        for (case, steps), errors in rows.items():
            model = "imno_se" if CASES[case].symmetric else "imno"
            columns = [(name, {"model.name": name}) for name in ("fno", "rno")] + [
                (f"{model}_alpha{alpha}", {"model.name": model, "alpha": alpha})
                for alpha in (1, 0.1, 0)[5 - len(errors) :]
            ]
            for (column, settings), error in zip(columns, errors, strict=True):
                yield Cell(table, case, steps, column, error, settings)
    for case, pair in _FLAME_TABLE_1.items():
        for name, error in zip(("kfno", "fno_flame"), pair, strict=True):
            yield Cell("flames1", case, 20, name, error, {"model.name": name})
    columns = [(name, {"model.name": name}) for name in _FLAME_COLUMNS]
    columns += [(f"{name}_no_skip", {"model.name": name, "skip": False}) for name, _ in columns[:4]]
    for case, row in _FLAME_TABLE_2.items():
        for (column, settings), error in zip(columns, row, strict=False):
            yield Cell("flames2", case, 20, column, error, settings)


CELLS = {cell.name: cell for cell in _cells()}


def published(case: str) -> dict[int, float]:
    """The best error of any model in the papers, in percent, by number of steps."""
    cells = sorted((x for x in CELLS.values() if x.case == case), key=lambda x: -x.published)
    return dict(sorted({cell.steps: cell.published for cell in cells}.items()))


def select(prefix: str) -> list[Cell]:
    """The cells under TABLE[/CASE[/STEPS[/COLUMN]]]."""
    cells = list(CELLS.values())
    levels = ("table", "case", "steps", "column")
    for level, wanted in zip(levels, prefix.strip("/").split("/", 3), strict=False):
        check_name(wanted, dict.fromkeys(str(getattr(cell, level)) for cell in cells), level)
        cells = [cell for cell in cells if str(getattr(cell, level)) == wanted]
    return cells
