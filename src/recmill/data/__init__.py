"""Datasets, their orders and mixes, and the loaders that batch them."""
