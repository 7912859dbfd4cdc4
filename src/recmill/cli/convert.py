"""The command that converts between formats."""

COMMANDS = ()
