"""The jobs on a store: the only code that joins layers to storage."""
