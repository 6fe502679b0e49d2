"""The kinds of vehicle that a fleet can be. The kind says which roads it is expected to use."""

CAR = "car"
VEHICLES = (CAR, "taxi", "bus", "truck")
