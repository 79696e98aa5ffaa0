"""Constants of the order search. They affect run time and the chance of a miss, never the score."""

# Positions within this many edge penalties of the best one count as ties.
ORDER_TOLERANCE_EDGES = 1.4
# The largest number of parents of a node, and that after the deadline has passed.
MAX_PARENTS, MAX_PARENTS_AFTER_DEADLINE = 60, 4
# The deadline is checked after this many matrix entries: nodes times columns.
ENTRIES_PER_BATCH = 10_000
# A bound on the sweeps of one local search, which normally ends by stalling.
MAX_SWEEPS = 40
