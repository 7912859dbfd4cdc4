"""Bytes on storage: paths, compression, framing, indexes and atomic publishing."""
