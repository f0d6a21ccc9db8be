"""What the scores mean, in plain words."""

from collections.abc import Mapping
from typing import Any

from imno_jax.core.errors import counted, percent
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.registry import name_of

NAMES = {"persistence": "persistence", "time_mean": "the time mean", "dmd": "DMD"}
FEW_FORECASTS = 8
FEW_FRAMES = 1000
ACCURATE = 0.01


def verdict(model: Surrogate, scores: Mapping[str, Any], label: str = "Test error") -> list[str]:
    """Sentences: how far forecasts hold, the figures, and what to doubt or to try."""
    error, steps, baselines = _number(scores["error"]), scores["steps"], scores["baselines"]
    # Baselines that were fitted to the scored data have seen the answer.
    fair = list(NAMES) if scores["baselines_from_training"] else ["persistence"]
    best = min(fair, key=lambda name: _number(baselines[name]))
    is_beaten = error >= 0.95 * _number(baselines[best])
    kept = (model.card.findings or {}).get("Kept", "")
    lines, is_a_baseline = [], best == name_of(model.network)
    if scores["diverged"]:
        lines.append(f"{scores['diverged']:.0%} of the forecasts diverged.")
    if is_beaten and error > ACCURATE and not is_a_baseline:
        lines.append(f"The model is no better than {NAMES[best]}.")
    lines.append(_reach(scores))
    if kept:
        lines.append(kept)
    others = ", ".join(f"{NAMES[name]} {percent(baselines[name])}" for name in fair)
    lines.append(
        f"{label}: {percent(error)} of the deviation, over {counted(steps, 'step')} "
        f"({others}; relative L2 {percent(scores['rel_l2'])}; "
        f"{counted(scores['forecasts'], 'forecast')})."
    )
    if len(by_channel := scores["error_by_channel"]) > 1:
        lines.append(
            f"By channel: {', '.join(f'{k} {percent(x)}' for k, x in by_channel.items())}."
        )
    if scores["forecasts"] < FEW_FORECASTS:
        lines.append(
            f"This rests on only {counted(scores['forecasts'], 'forecast')}, so it is rough."
        )
    if noise := model.description.noise:
        lines.append(
            f"It includes noise in the data of about {percent(noise)}, which no forecast can "
            "follow."
        )
    if scores.get("seen"):
        lines.append(
            f"This is no test error: {scores['seen']:,} of these trajectories are in the model's "
            "own data set, which had the same seed. Generate them with another --seed."
        )
    if scores.get("refitted"):
        lines.append(
            "This is no test error: the model was refitted on these frames. Its card has the error "
            "from before."
        )
    if scores["diverged"] or (is_beaten and error > ACCURATE) or not scores["steps_within"]["0.1"]:
        lines.append(_likely_cause(model, scores))
    return lines


def _number(value: float | None) -> float:
    """JSON holds a non-finite error as null."""
    return float("inf") if value is None else value


def _reach(scores: Mapping[str, Any]) -> str:
    def lasting(count: int) -> str:
        return (
            f"all {count:,} scored steps"
            if count == scores["steps"] > 1
            else counted(count, "step")
        )

    tight, loose = scores["steps_within"]["0.01"], scores["steps_within"]["0.1"]
    if not loose:
        return (
            "Not even one step stays within 10%: the first errs by "
            f"{percent(scores['error_at_step'][0])}."
        )
    if tight == scores["steps"]:
        return f"Forecasts stay within 1% for {lasting(tight)}."
    return f"Forecasts stay within 1% for {lasting(tight)}, and within 10% for {lasting(loose)}."


def _likely_cause(model: Surrogate, scores: Mapping[str, Any]) -> str:
    findings, first = model.card.findings or {}, _number(scores["error_at_step"][0])
    if model.description.noise > 0.5 * first:
        return (
            "Likely cause: noise is most of what changes in a step. Try averaging frames, or a "
            "larger data.time_stride."
        )
    if "data.inputs" in findings.get("Left out", ""):
        return (
            "Likely cause: something that drives the system was left out. Name it in data.inputs."
        )
    if model.description.time_unit and not model.description.inputs and first > 0.03:
        return (
            "Likely cause: measured data follow things that are not in them. If they have a daily "
            "or a yearly cycle, try data.inputs=time_of_day or time_of_year."
        )
    if first < 0.03:
        return (
            "Likely cause: small errors grow from step to step. Try more train.steps, or longer "
            "train.windows."
        )
    if 0 < (model.card.train_frames or 0) < FEW_FRAMES:
        return (
            f"Likely cause: {counted(model.card.train_frames, 'frame')} are too few to learn from. "
            "Try more runs or longer ones, and declare any shift symmetry in data.symmetric."
        )
    return (
        "Likely cause: one frame does not give the next, or training was too short. Try "
        "data.inputs "
        "for what drives the system, data.history=2, frames closer in time, or more train.steps."
    )
