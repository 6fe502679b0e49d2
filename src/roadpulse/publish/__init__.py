"""What leaves the store. None of it holds a vehicle id, or a cell that too few vehicles were seen in."""
