import os
import sys

if __name__ == "__main__":
    # `-m` puts the working folder first, where a `random.py` would hide the real one.
    sys.path.sort(key=lambda entry: entry == os.getcwd())  # noqa: PTH109 (pathlib imports more)
    from nasdsl.cli import main

    main()
