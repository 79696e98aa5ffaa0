"""Tuning constants of the screened search. They affect its time and its local optima, not the criterion."""

# Screening keeps this many pairs for each node, if their χ² statistic exceeds this fraction of the penalty.
SCREENED_PAIRS_PER_NODE, SCREENING_PENALTY_FRACTION = 8, 0.25
# The first screening pass may take this long even after the deadline.
GRACE_SECONDS = 0.2
# The screening passes of one selection, and the iterations of edge changes after each pass.
MAX_SCREENING_PASSES, MAX_ITERATIONS = 6, 30
# Selection continues while an iteration lowers the score by this much for each node.
MIN_IMPROVEMENT_PER_NODE = 0.06
# An edge is added if its improvement is this fraction of the largest at both of its nodes. In one iteration
# a node gets at most NEW_EDGES_PER_NODE + degree/2 edges.
MIN_RELATIVE_IMPROVEMENT, NEW_EDGES_PER_NODE = 0.5, 2
# The initial weight of a new edge is at most that of an isolated pair with the correlation tanh of this.
MAX_INITIAL_FISHER_Z = 0.75
# The L-BFGS steps of an iteration and of the final fit, and their tolerance in χ² units.
LBFGS_STEPS, FINAL_LBFGS_STEPS, TOLERANCE_PER_NODE = 12, 30, 0.003
# The factor by which the step size grows after each accepted step.
STEP_SIZE_GROWTH = 1.15
# The length of a node's list of possible parents, and the tie tolerance of each sweep, in edge penalties.
PARENT_LIST_SIZE, SWEEP_TOLERANCES = 20, (0, 1.2, 1.2, 0.6, 0.6, 0, 0)
# Components whose eigenvalue is this multiple of the next one start as latent factors.
MIN_EIGENVALUE_RATIO = 1.5
# The number of Krylov blocks in an update of the latent factors.
KRYLOV_STEPS = 2
# A root is implicit if N·rank² exceeds this. At this size both kinds of root take about the same time.
MAX_EXPLICIT_ROOT_COST = 50_000_000
# An implicit root stores this many correlations for each node, with and without this many components.
STORED_PAIRS_PER_NODE, MAX_SCREENED_COMPONENTS = 32, 24
# Its principal components are computed at least this many at a time, by this many iterations.
MIN_COMPONENT_COUNT, SUBSPACE_ITERATIONS = 16, 4
# The rank of its random projection is at least this, and at least this multiple of the largest degree.
MIN_SKETCH_RANK, SKETCH_RANK_PER_DEGREE = 128, 4
# The rank for the standard errors.
FINAL_SKETCH_RANK = 512
# Elimination ends at a core of this size, or when less than this fraction of nodes is below this degree.
DENSE_CORE_SIZE, MIN_ELIMINATED_FRACTION, MAX_ELIMINATED_DEGREE = 320, 0.05, 12
# The number of sweeps that estimate the reversal costs of directed edges.
REVERSAL_SWEEPS = 4
