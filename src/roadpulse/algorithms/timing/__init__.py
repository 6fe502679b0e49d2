"""Work out where along its path a vehicle spent the time between two fixes. The paths of both routers come here.

`learning` learns from the whole fleet where vehicles wait, and the result is a `delay_profile`. `holdout` checks how
far that can be trusted. `legs` uses it to share the time of one leg, and `sharing` turns whole paths into traversals.
"""
