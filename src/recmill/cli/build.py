"""The command that builds a dataset from a function."""

COMMANDS = ()
