"""`python -m mmpre`."""

import sys

from mmpre.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
