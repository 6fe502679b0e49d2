"""Work out where along its path a vehicle spent the time between two fixes. The paths of both routers come here.

`learning` learns from the whole fleet where vehicles wait, and the result is a `delay_profile`. `holdout` checks how
far that can be trusted. `parts` looks up in it what a path should take, `legs` shares the time of one leg by that, and
`sharing` turns whole paths into traversals.
"""
