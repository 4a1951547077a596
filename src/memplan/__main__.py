"""``python -m memplan``."""

from memplan.cli._app import main

if __name__ == "__main__":
    main()
