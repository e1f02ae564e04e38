"""`python -m spawnsafe`."""

import os
import sys

if __name__ == "__main__":
    # The program's own token.py or random.py must not stand in for the modules that we import.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    from ._cli.main import main

    sys.exit(main())
