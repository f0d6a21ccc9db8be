"""Config files, the papers' protocols, and the examples in the docs."""

import re
import runpy
from dataclasses import fields

import pytest
from conftest import ROOT, TINY, flags

import imno_jax
from imno_jax import CASES, MODELS, Config, InputError
from imno_jax.core.config import load_config_file
from imno_jax.workflows.papers import CELLS, select

CONFIGS = ROOT / "experiments/configs"


def test_every_case_has_a_config_file():
    for name in CASES:
        assert (
            load_config_file(f"{CONFIGS}/{name}.py").data == Config().updated({"source": name}).data
        )
    assert load_config_file(f"{CONFIGS}/demo.py").data.source == "burgers"


def test_every_cell_of_the_papers_tables_has_a_protocol():
    tables = dict.fromkeys(cell.table for cell in CELLS.values())
    assert [len(select(table)) for table in tables] == [16, 16, 16, 10, 8, 8, 4, 28]
    assert all(cell.config.model.name in MODELS for cell in CELLS.values())
    config = load_config_file(f"{CONFIGS}/paper.py:imno4/cns_1d/25/imno_se_alpha1")
    assert (config.data.frames, config.model.latent, config.train.alpha) == (26, 64, 1)
    assert config.train.steps * config.train.batch == 500 * 8000
    flames = CELLS["flames2/flame_ms_40/20/kfno_no_skip"]
    assert (flames.published, flames.config.model.skip, flames.config.data.scale) == (
        2.5,
        False,
        40,
    )
    assert flames.config.train.clip == pytest.approx(0.0586, rel=1e-3)
    with pytest.raises(InputError, match="Choose from: ks_4pi, ks_8pi"):
        select("imno3/burgers")


def test_reproduce_prints_a_row_and_skips_finished_runs(imno, tmp_path):
    small = flags(samples=10, batch=2, **{key: TINY[key] for key in ("width", "modes", "layers")})
    command = (
        "reproduce",
        "imno3/ks_4pi/20/fno",
        "--seeds=2",
        "--budget=0.0001",
        "--workdir",
        tmp_path,
        *small,
    )
    status, table, err = imno(*command)
    assert status == 0 and "Training" in err
    assert re.search(r"imno3/ks_4pi/20/fno +1.04 +[\d.]+ +[\d.e-]+ +2 +0", table)
    assert imno(*command) == (0, table, "")


def test_the_worked_example_goes_from_equation_to_report(tmp_path, capsys):
    runpy.run_path(str(ROOT / "data_gen/own_equation.py"))["main"](tmp_path, 900)
    assert float(re.search(r"Test error ([\d.]+)%", capsys.readouterr().out)[1]) < 10
    assert "kdv_burgers" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/your-data.md",
        "docs/inputs.md",
        "docs/flow.md",
        "docs/extending.md",
        "docs/manifold.md",
    ],
)
def test_the_docs_examples_run(page, tmp_path, monkeypatch):
    """As written, but for a shorter training of a smaller model."""
    fit = imno_jax.fit

    def briefly(data, *arguments, **settings):
        small = {"steps": 4, "windows": 1, "optimizer": "adam", "validations": 1}
        is_ours = isinstance(settings.get("model", ""), str) and "start_from" not in settings
        small |= {"layers": 1} if is_ours else {}
        small |= {"samples": 20} if isinstance(data, str) and data in CASES else {}
        settings.pop("manifold", None)
        return fit(data, *arguments, **small | settings | {"steps": 4})

    monkeypatch.setattr(imno_jax, "fit", briefly, raising=False)
    monkeypatch.chdir(tmp_path)
    known = dict(MODELS)
    try:
        run_examples(page)
    finally:
        for name in set(MODELS) - set(known):
            del MODELS[name]


def run_examples(page):
    text, names = (ROOT / page).read_text(encoding="utf-8"), {"__name__": __name__}
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names


@pytest.mark.parametrize(
    ("page", "is_right"),
    [
        ("parameter-study", lambda found: abs(found["recovered"] - 0.05) < 0.002),
        ("steering", lambda found: found["shortfall"] < 0.02),
        ("obstacle", lambda found: found["error"] < 0.15),
    ],
    ids=["parameter-study", "steering", "obstacle"],
)
def test_the_tutorials_reach_their_aim(page, is_right, tmp_path, monkeypatch):
    """As written, but for a shorter training."""
    fit, brief = imno_jax.fit, {"steps": 190, "windows": 1, "validations": 1, "layers": 2}
    brief |= {"without": "propagator"} if page == "obstacle" else {}  # what its trials choose
    monkeypatch.setattr(
        imno_jax, "fit", lambda data, **given: fit(data, **given | brief), raising=False
    )
    monkeypatch.chdir(tmp_path)
    assert (
        is_right(run_examples(f"docs/tutorials/{page}.md")) and (tmp_path / f"{page}.png").exists()
    )


def test_the_docs_name_every_setting():
    page, config = (ROOT / "docs/configuration.md").read_text(encoding="utf-8"), Config()
    for section in fields(config):
        for setting in fields(getattr(config, section.name)):
            assert f"`{setting.name}`" in page
