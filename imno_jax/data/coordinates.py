"""Positions and times along an axis: their step, their units and their calendar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from imno_jax.core.errors import InputError

DAY = 86400.0
MONTH = 365.2425 * DAY / 12
EPOCH = "seconds since 1970-01-01"
SECONDS_IN = {
    "nanoseconds ns": 1e-9,
    "microseconds us": 1e-6,
    "milliseconds ms": 1e-3,
    "seconds secs s": 1.0,
    "minutes mins": 60.0,
    "hours hrs h": 3600.0,
    "days d": DAY,
    "weeks": 7 * DAY,
    "months": MONTH,
    "years yrs": 12 * MONTH,
}


@dataclass(frozen=True, eq=False)
class Coordinate:
    """`values` has a row for each run, or one for all. `attrs` are the file's, such as units.

    For a meshgrid, `along` is the axis of that array on which the values vary.
    """

    name: str
    values: np.ndarray
    attrs: Mapping[str, Any] = field(default_factory=dict)
    along: int | None = None

    @classmethod
    def of(cls, name: str, values: Any, attrs: Mapping[str, Any] | None = None) -> Self:
        return cls(name, np.atleast_2d(np.asarray(values, float)), attrs or {})

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, kept: range) -> Self:
        return replace(self, values=self.values[:, kept])

    @property
    def units(self) -> str:
        return str(self.attrs.get("units", ""))

    @property
    def seconds(self) -> float | None:
        """The length of its unit, if that is one of time."""
        word = self.units.lower().partition(" ")[0]
        for names, seconds in SECONDS_IN.items():
            if word and {word, word + "s"} & set(names.split()):
                return seconds
        return None

    @property
    def calendar(self) -> str:
        return str(self.attrs.get("calendar", "standard")).lower()

    @property
    def has_dates(self) -> bool:
        """Months and years have no fixed length, so counts of them give no dates."""
        return bool(re.search(r" since -?\d+-\d", self.units)) and (self.seconds or MONTH) < MONTH

    @property
    def instants(self) -> np.ndarray:
        """The first run's times in a form that files can share: in seconds, from one epoch."""
        start: Any = 0.0
        if self.has_dates:
            import cftime

            units = "seconds since " + self.units.partition(" since ")[2]
            start = cftime.date2num(cftime.num2date(0, units, self.calendar), EPOCH, self.calendar)
        return start + self.values[0] * (self.seconds or 1.0)

    def at(self, instants: np.ndarray) -> Self:
        """Other times in these units. It undoes `instants`."""
        later = (np.asarray(instants) - self.instants[0]) / (self.seconds or 1.0)
        return replace(self, values=self.values[:1, :1] + later)

    def share_of(self, period: str) -> np.ndarray:
        """How much of the "day" or the "year" has passed at each time."""
        import cftime

        day = self.instants % DAY / DAY
        if period == "day":
            return day
        dates = cftime.num2date(self.instants, EPOCH, self.calendar)
        days = re.match(r"(\d+)_day", self.calendar)
        length = int(days[1]) if days else 365.2425
        return (np.array([date.dayofyr - 1 for date in dates]) + day) / length

    def continued(self, first: int, step: float, count: int) -> Self:
        """`count` times from its `first` on, `step` apart. Whole months follow the calendar."""
        months = step * (self.seconds or 0) / MONTH
        if not (self.has_dates and round(months) and abs(months - round(months)) < 1e-4):
            return replace(self, values=self.values[:1, first, None] + step * np.arange(count))
        import cftime

        start = cftime.num2date(self.instants[first], EPOCH, self.calendar)
        later = (divmod(start.month - 1 + round(months) * i, 12) for i in range(1, count))
        day = min(start.day, 28)
        dates = [start.replace(year=start.year + y, month=m + 1, day=day) for y, m in later]
        return self.at(cftime.date2num([start, *dates], EPOCH, self.calendar))

    def steps(self, source: str, axis: str) -> np.ndarray:
        """The step of each row, with its sign. Anything but even steps is refused."""
        steps, step = np.diff(self.values), np.diff(self.values).mean(axis=1, keepdims=True)
        rounding = np.minimum(2.4e-7 * np.abs(self.values).max(), 0.2 * np.abs(step))
        slack = 0.01 * np.abs(step) + rounding
        if self.seconds:  # calendar months count as even
            month = MONTH / self.seconds
            whole = np.round(step / month) * month
            is_monthly = whole.all() and np.abs(steps - whole).max() <= 3 * month / 30
            is_exact = np.ptp(steps) == 0 and (steps.shape[1] > 2 or self.calendar == "360_day")
            if is_monthly and not is_exact:
                return whole[:, 0]
        if not np.isfinite(steps).all():
            raise InputError(f"{source}: the coordinate {self.name} has missing values.")
        if axis == "t" and steps.max() < 0:
            raise InputError(f"{source}: time runs backwards. Store the frames in rising order.")
        if not (np.all(np.abs(steps - step) <= slack) and step.all()):
            what = "time steps" if axis == "t" else f"grid spacings along {self.name}"
            raise InputError(
                f"{source} has uneven {what}, from {steps.min():.6g} to {steps.max():.6g}. "
                "Interpolate it to even ones."
            )
        return step[:, 0]

    @property
    def circles_the_globe(self) -> bool:
        """Whether it is a longitude that goes all the way round, with or without a repeated end."""
        is_longitude = re.match("degrees?_?e", self.units.lower()) is not None
        step = np.ptp(self.values[0]) / (len(self) - 1)
        return is_longitude and -step / 2 < 360 - np.ptp(self.values[0]) < 1.5 * step


def plain_units(attrs: Mapping[str, Any]) -> str:
    """An array's units in one spelling, or "" if it states none."""
    units = re.sub(r"[\s_^*]", "", str(attrs.get("units", "")).lower())
    units = re.sub("^(kelvins?|deg(rees?)?k)$", "k", units)
    return re.sub("^(°c|(deg(rees?)?)?c(elsius)?)$", "degc", units).replace("degrees", "degree")


def describe_step(step: float, seconds: float | None) -> str:
    """A time step in words: "0.05", "6 hours" or "1 month"."""
    if seconds is None:
        return f"{step:g}"
    counts = {names.split()[0]: step * seconds / unit for names, unit in SECONDS_IN.items()}
    whole = [name for name, x in counts.items() if round(x) and abs(x - round(x)) < 1e-4]
    name = whole[-1] if whole and counts["seconds"] >= 1 else "seconds"
    return f"{counts[name]:.4g} {name[:-1] if round(counts[name], 3) == 1 else name}"
