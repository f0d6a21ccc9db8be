"""One cell of a paper's table, trained as the paper did.

python experiments/run.py --config=experiments/configs/paper.py:imno3/ks_4pi/40/imno_se_alpha0
"""

from imno_jax import InputError, config_dict
from imno_jax.workflows.papers import select


def get_config(cell=""):
    cells = select(cell)
    if len(cells) > 1:
        raise InputError(f"Name one cell: {', '.join(cell.name for cell in cells)}.")
    return config_dict(**cells[0].config.to_dict())
