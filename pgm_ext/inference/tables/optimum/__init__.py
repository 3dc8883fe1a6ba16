"""The most probable state of factor tables, with a proof where the budget allows one.

`bounds` holds the best state so far, and the remainder: the part of the graph that could still beat
it. `ascent` and `branching` lower the upper bound, `local_search` raises the lower one, `cores`
does both, and `schedule` gives them their turns.
"""
