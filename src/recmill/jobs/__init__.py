"""Jobs that turn data or files into files."""
