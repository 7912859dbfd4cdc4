"""The `recmill` command: argument parsing and display only."""
