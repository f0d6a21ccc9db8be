"""python experiments/tutorials.py runs the tutorials as written, and draws their figures."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from imno_jax.core.devices import start

DOCS = Path(__file__).resolve().parents[1] / "docs"

if __name__ == "__main__":
    start(all_cores=True)
    for page in sorted(DOCS.glob("tutorials/*.md")):
        blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            exec("\n".join(blocks), {})
            shutil.copy(f"{page.stem}.png", DOCS / "figures")
