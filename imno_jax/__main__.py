import sys

from imno_jax.cli import main

sys.exit(main())
