"""Write the docs' tables and stability figures from results/: python experiments/tables.py.

A page marks the place of a table with <!-- table: NAME --> and <!-- end -->.
"""

import re

from reporting import accuracy, long_runs, speed
from reporting.results import DOCS

PAGES = [DOCS.parent / "README.md", *(DOCS / f"{x}.md" for x in ("results", "manifold", "speed"))]
TABLES = vars(accuracy) | vars(long_runs) | vars(speed)


def filled(page):
    def table(match):
        head, *rows = (f"| {' | '.join(map(str, row))} |" for row in TABLES[match[1]]())
        lines = [head, "|---" * (head.count("|") - 1) + "|", *rows]
        return "\n".join([f"<!-- table: {match[1]} -->", *lines, "<!-- end -->"])

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    long_runs.draw("variation", "step", "RMS about the spatial mean")
    long_runs.draw("autocorrelation", "distance (cells)", "autocorrelation")
