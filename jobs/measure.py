"""`roadpulse measure` as a script for spark-submit. It takes the same options."""

import sys

from roadpulse.cli import main

if __name__ == "__main__":
    sys.exit(main(["measure", *sys.argv[1:]]))
