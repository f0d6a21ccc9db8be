"""Resuming a run of format 1, whose checkpoint is one block of bytes in the order of the tree."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from imno_jax.core.arrays import PyTree
from imno_jax.core.config import Config
from imno_jax.core.errors import InputError
from imno_jax.models.base import Model
from imno_jax.models.guards import fit_guards
from imno_jax.schema.description import Description, Layout, Normalisation
from imno_jax.training.checkpoints import saved_steps
from imno_jax.training.problem import Problem, training_shape
from imno_jax.training.stages import Job, first_state
from imno_jax.training.state import Progress, State, of_seed, stacked, to_named

UNKNOWN_DATA = Description((), (), Normalisation((), ()), layout=Layout(descending=None))
"""Stands for the data of a run that stopped before it wrote a model."""


def network_of_format_1(problem: Problem, cls: type[Model], config: Config) -> Model:
    """Format 1 mirrored walls, and took each positive channel to fluctuate with its mean."""
    units, floors = problem.description.normalisation, []
    for ranges, offset, scale in zip(
        problem.survey.ranges.values(), units.offset, units.scale, strict=True
    ):
        floor, zero = (ranges["means"][0] / 2 - offset) / scale, -offset / scale
        floors.append((floor, zero) if ranges["values"][0] > 0 > zero else ())
    domain = replace(problem.domain, floors=tuple(floors), drifting=(), held_points=False)
    domain = replace(domain, conserved=() if domain.walled else domain.conserved)
    settings = config.model.chosen
    shape = training_shape(problem, cls.build(domain, settings), config)
    return cls.build(replace(cls.measured(domain, problem.examples), shape=shape), settings)


def restore_format_1(folder: Path, job: Job) -> State:
    """The state in the newest checkpoint. Its best weights have yet to be scored in today's way."""
    from orbax.checkpoint import v1  # a second of start-up that no other run should pay

    logging.getLogger("absl").setLevel(logging.CRITICAL)
    try:
        tree = v1.load(folder.resolve() / str(saved_steps(folder)[-1]))
        old = json.loads(np.asarray(tree["progress"]).tobytes())
    except Exception as error:
        raise InputError(f"The checkpoint in {folder} is damaged: {error}") from error
    guarded = fit_guards(job.network).fit(job.data, of_seed(first_state(job).params, 0))
    params = stacked([{name: x for name, x in guarded.items() if name != "held"}] * len(job.seeds))
    optimizer = job.main_optimizer(params)
    moments = jax.eval_shape(optimizer.direction().init, optimizer.split(params)[0])
    params, moments, best = _unpacked(
        np.asarray(tree["numbers"]), (params, moments, params), folder
    )
    names = [stage.name for stage in job.stages]
    kept = {
        key: old[key]
        for key in ("step", "recoveries", "loss_sum", "loss_count", "seconds", "history")
    }
    progress = Progress(names[: names.index("Training")], updates=old["step"], **kept)
    return State(params, progress, to_named(moments), best)


def _unpacked(numbers: np.ndarray, like: PyTree, folder: Path) -> PyTree:
    templates, structure = jax.tree.flatten(like)
    ends = np.cumsum([x.size * x.dtype.itemsize for x in templates])
    if ends[-1] != numbers.size:
        raise InputError(f"The checkpoint in {folder} belongs to another model.")
    pieces = zip(np.split(numbers, ends[:-1]), templates, strict=True)
    return jax.tree.unflatten(structure, [x.view(t.dtype).reshape(t.shape) for x, t in pieces])
