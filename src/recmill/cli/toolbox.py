"""Commands that check, repair, edit and reorder files."""

COMMANDS = ()
