"""A run's folder: who may write there, and whether what is there is this same run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from imno_jax.core.config import Config, flatten
from imno_jax.core.errors import InputError
from imno_jax.core.files import read_json, write_json
from imno_jax.inference.storage import MODEL_FILE
from imno_jax.training.checkpoints import saved_steps

FORMAT_VERSION = 2
FREE_TO_CHANGE = ("data.source", "data.folder", "data.validation", "data.test", "train.tensorboard")
"""Settings that change no result. The data are known by their fingerprint, so they may move."""


@dataclass(frozen=True)
class Workdir:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system lets go of the lock when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another process is training in {self.path}. If none is, a killed run has left "
                f"its lock: delete {lock.lock_file}."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def read_record(self) -> dict[str, Any]:
        try:
            record = read_json(self.record)
            version = record["format"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{self.path} is not the folder of an imno-jax run.") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer imno-jax. Upgrade to use it.")
        return record

    def earlier(self, config: Config) -> dict[str, Any] | None:
        """The record of this same run, if it got anywhere. Anything else in the way is refused."""
        results = [path for path in (self.model, self.metrics, self.report) if path.exists()]
        if not results and not saved_steps(self.checkpoints):
            if self.record.exists():
                self.read_record()
            elif self.checkpoints.exists():
                raise InputError(f"{self.checkpoints} is in the way. Choose another workdir.")
            return None
        if not self.record.exists():
            raise InputError(
                f"{self.path} holds files that training would replace. Choose another workdir."
            )
        record = self.read_record()
        old, new = (flatten(c.to_dict()) for c in (Config().updated(record["config"]), config))
        for key in sorted((old.keys() | new.keys()) - set(FREE_TO_CHANGE)):
            if old.get(key) != new.get(key):
                raise InputError(
                    f"{self.path} holds a run with {key}={old.get(key)}, not {new.get(key)}. "
                    "Repeat that command to resume it, or choose another workdir."
                )
        return record

    def write_record(self, config: Config, resolved: Config, fingerprint: str) -> None:
        """`config` as it was given, and `resolved` with all that was left open filled in."""
        record = {"config": config.to_dict(), "resolved": resolved.to_dict(), "data": fingerprint}
        write_json(self.record, {"format": FORMAT_VERSION, **record})
