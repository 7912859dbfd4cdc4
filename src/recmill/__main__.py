"""Runs the command line as `python -m recmill`."""

from recmill.cli.main import main

if __name__ == "__main__":
    main()
