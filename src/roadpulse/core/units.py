"""The units in which devices report their speed."""

KMH_PER_UNIT = {"km/h": 1.0, "m/s": 3.6, "mph": 1.609344, "knots": 1.852}
