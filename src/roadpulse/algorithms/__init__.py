"""The algorithms, as functions on NumPy arrays. Nothing here imports Spark or knows a store.

The data flows through the packages in this order:

- `roads` turns OpenStreetMap into a network of directed segments.
- `trajectories` cleans each vehicle's fixes (GPS positions) and cuts them into stops and tours.
- `matching` finds the path that each tour took on the network.
- `timing` shares the time between two fixes among the segments between them.
- `measures` adds the passes over each segment up to speeds, delays and indices.
- `privacy` decides which of those sums may be published.

A name ends in its unit: `_m` metres, `_s` seconds, `_ms` milliseconds, `_mps` metres a second, `_kmh` km/h, `_deg`
degrees. An array named `x_first` holds offsets: the rows of x number k are `x_first[k]` up to `x_first[k + 1]`.
"""
