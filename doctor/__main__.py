"""`python -m doctor`, which needs nothing installed. This file must parse in a Python that is too old."""

import sys
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(f"error: This is Python {sys.version.split()[0]}. Run the command with Python 3.10 or newer.")

from doctor.command import main

# -m put the current folder first. The checks are about what is installed, as kt would import it.
if sys.path[0] == str(Path.cwd()) and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]
sys.exit(main(sys.argv[1:], "python -m doctor"))
