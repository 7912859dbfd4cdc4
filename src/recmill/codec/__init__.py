"""Records to columns and back: schemas, inference, Ragged and tensors."""
