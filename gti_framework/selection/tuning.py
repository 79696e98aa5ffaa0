"""Tuning constants of selection. They affect its time and its local optima, but not the criterion.

They were set on planted graphs. After changing one, run the presets `undirected`, `directed` and
`polynomial` on new seeds.
"""

# ---- Newton steps and edge tests

# Newton's method ends at a decrement below this, in χ² units.
NEWTON_TOLERANCE = 0.02
# With latent factors, the tolerance grows by this fraction of the score's excess over the best.
SCORE_GAP_TOLERANCE = 0.02
# The tolerance and the iteration limit for the latent factors at one shift. Only a factor that is nearly
# identical to one node needs more iterations.
FACTOR_TOLERANCE, MAX_FACTOR_ITERATIONS = 0.002, 8
# The iteration limit of Newton's method and of stepwise selection.
MAX_ITERATIONS = 40
# The best graph has converged if another run of Newton's method lowers its score by less than this. It gets
# this many runs.
CONVERGENCE_TOLERANCE, MAX_CONVERGENCE_RESTARTS = 1.0, 25
# A step must achieve this fraction of its predicted decrease.
ARMIJO_FRACTION = 1e-4
# The remaining decrease of the loss is estimated as this multiple of the last step's.
EXTRAPOLATION_STEPS = 5
# The evaluations of the loss in one selection; fewer with latent factors or a polynomial filter.
MAX_EVALUATIONS, MAX_EXPENSIVE_EVALUATIONS = 600, 120
# The evaluations for the first fit of a variant of a filter, which only ranks it.
MAX_VARIANT_EVALUATIONS = 25
# The number of edges whose dense information matrix takes about 300 MB.
MAX_EDGES = 6000
# The number of absent pairs that are tested jointly: this many for each node, within this range.
SHORTLIST_PER_NODE, SHORTLIST_SIZE_RANGE = 3, (120, 1000)
# The number of Krylov blocks in an update of the latent factors.
KRYLOV_STEPS = 3

# ---- Operation counts

# The operation count of a Newton step: the interpreter's overhead, and the cost of each information entry.
OPERATIONS_PER_STEP, OPERATIONS_PER_ENTRY = 5e6, 300
# For deadlines only: n³ per second of a Newton step with n edges on a slow machine, and the allowed overrun.
CUBES_PER_SECOND, GRACE_SECONDS = 1e10, 0.3

# ---- Shared by the moves

# A graph with at most this many edges per node is sparse.
SPARSE_EDGES_PER_NODE = 1.5
# The smallest decrease of the score that counts as an improvement.
MIN_SCORE_IMPROVEMENT = 0.5
# The lower bound of the standard error of an entry of a whitening matrix.
MIN_NOISE_LEVEL = 0.004
# This many singular values of A are tried with the other sign, if within this many noise levels of zero.
# From `FEWER_SIGN_FLIPS_MIN_NODES` only two are.
MAX_SIGN_FLIPS, SIGN_FLIP_NOISE_LEVELS, FEWER_SIGN_FLIPS_MIN_NODES = 4, 8, 400
# The largest number of pairs for which Newton steps on the complete graph are affordable.
MAX_DENSE_PAIRS = 1300
# A node is not moved past a position that costs this fraction of the samples plus this many edge penalties.
BARRIER_SAMPLE_FRACTION, BARRIER_EDGES = 1 / 6, 4

# ---- Lag selection


# ---- The polynomial model

# Only this many signs, the most uncertain ones, are ever flipped.
MAX_UNCERTAIN_SIGNS = 24
# Newton steps fit at most this many edges per node, or `MAX_DENSE_PAIRS` if that is more.
MAX_FILTER_EDGES_PER_NODE = 8
# The number of choices of roots that are kept, and the width of the beam search for them.
MAX_ROOT_CHOICES, BEAM_WIDTH = 8, 256
