"""Training curves for TensorBoard, which is an optional extra."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from imno_jax.core.errors import InputError
from imno_jax.core.files import atomic


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("train.tensorboard needs the extra: pip install 'imno-jax[tensorboard]'.")


def write_curves(folder: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Write the whole history anew, so that a resumed run leaves no repeated or missing points."""
    from tensorboard.compat.proto import event_pb2, summary_pb2
    from tensorboard.summary.writer.record_writer import RecordWriter

    with atomic(folder / "events.out.tfevents.imno") as scratch, scratch.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(event_pb2.Event(file_version="brain.Event:2").SerializeToString())
        for row in history:
            values = [{"tag": tag, "simple_value": row[tag]} for tag in ("loss", "validation")]
            summary = summary_pb2.Summary(value=values)
            event = event_pb2.Event(
                wall_time=row["seconds"], step=int(row["step"]), summary=summary
            )
            writer.write(event.SerializeToString())
