"""Constants of the whitening search. They affect run time and the chance of a miss, never the score.

They were tuned on planted graphs. After a change, run the presets `undirected`, `directed` and
`polynomial` on new seeds.
"""

from typing import NamedTuple


class DouglasRachfordSchedule(NamedTuple):
    """The parameters of one Douglas–Rachford run.

    Attributes
    ----------
    steps : int
        The number of reflection steps.
    initial_threshold, final_threshold : float
        The shrinkage threshold is interpolated geometrically between these.
    relaxation : float
        1 gives the standard iteration.
    diagonal_rate : float
        The fraction of the distance to its target that a diagonal entry moves in each step.
    scale_rate, symmetry_rate, shrinkage_rate : float
        The rates at which unknown inverse standard deviations g track the diagonal, make A symmetric, and
        shrink towards their geometric mean.
    drift : float
        The initial rate at which g decays, away from the positive root, whose diagonal is the largest.
    projection_steps : int
        The number of final alternating projections, which remove the oscillation of the reflections.
    """

    steps: int = 120
    initial_threshold: float = 0.5
    final_threshold: float = 0.11
    relaxation: float = 0.6
    diagonal_rate: float = 1.0
    scale_rate: float = 0.03
    symmetry_rate: float = 0.0
    shrinkage_rate: float = 0.0
    drift: float = 0.0
    projection_steps: int = 4


class AnnealingSchedule(NamedTuple):
    """The parameters of one annealing run.

    An off-diagonal entry z costs z²/(z² + width²) + slope·|z|, and a diagonal entry far from its target
    costs `diagonal`. The temperature falls geometrically by the factor `cooling`.
    """

    temperature: float = 0.52
    cooling: float = 0.3
    width: float = 0.13
    slope: float = 0.15
    diagonal: float = 1.6


# ---- Schedules

DEFAULT_SCHEDULE = DouglasRachfordSchedule()
SHORT_SCHEDULE = DouglasRachfordSchedule(36, 0.32, 0.08, relaxation=0.8, scale_rate=0.1)
# Large weights leave a small diagonal in Z, and true edges among its small entries.
STRONG_WEIGHT_SCHEDULE = DouglasRachfordSchedule(initial_threshold=0.16, diagonal_rate=0.85, scale_rate=0.012)
DRIFT_SCHEDULE = STRONG_WEIGHT_SCHEDULE._replace(
    final_threshold=0.15, relaxation=0.85, scale_rate=0.3, drift=0.002
)
# Under unequal noise, each run interpolates between these two.
SIMILAR_VARIANCE_SCHEDULE = DouglasRachfordSchedule(
    initial_threshold=0.19,
    final_threshold=0.15,
    diagonal_rate=0.5,
    scale_rate=0.006,
    symmetry_rate=0.055,
    shrinkage_rate=0.0046,
    drift=7e-4,
)
DISSIMILAR_VARIANCE_SCHEDULE = SIMILAR_VARIANCE_SCHEDULE._replace(
    final_threshold=0.11, scale_rate=0.018, symmetry_rate=0.165, shrinkage_rate=2e-4
)
# Converges quickly from a perturbed solution. Its second half also ends each run under unequal noise.
RECOVERY_SCHEDULE = SIMILAR_VARIANCE_SCHEDULE._replace(
    steps=60, final_threshold=0.055, scale_rate=0.06, symmetry_rate=0.4, shrinkage_rate=0, drift=0
)
FEW_ROWS_SCHEDULE = DouglasRachfordSchedule(150, 0.32, 0.18, 0.5, scale_rate=0.02)
CORRELATED_NOISE_SCHEDULE = DouglasRachfordSchedule(240, 0.55, 0.055, 0.5)
POLISH_SCHEDULE = CORRELATED_NOISE_SCHEDULE._replace(initial_threshold=0.08, final_threshold=0.009)
ANNEALING_SCHEDULE = AnnealingSchedule()

# ---- Restarts

# The largest relative perturbation of a schedule's parameters, in every run but the first.
SCHEDULE_JITTER = 0.25
# The relative growth of `steps` per run, and the largest total factor.
SCHEDULE_GROWTH_RATE, MAX_SCHEDULE_GROWTH = 0.08, 2.5
# One undirected run in this many starts from the incumbent.
WARM_START_PERIOD = 4
# One directed run in this many uses Douglas–Rachford instead of annealing.
DIRECTED_SPLITTING_PERIOD = 4
# Initial values of g·h lie in this range, if they are drawn at random.
INITIAL_DIAGONAL_RANGE = (0.25, 0.85)
# The exponent of 1/h in the initial g, for similar and for dissimilar variances.
INITIAL_SCALE_EXPONENTS = (0.25, 0.85)
# The initial diagonal of Z with fewer than 2N rows, and with correlated noise.
FEW_ROWS_DIAGONAL, CORRELATED_NOISE_DIAGONAL = 0.7, 0.6

# ---- Iterates

# An entry of Z is an edge from this many standard errors on, with the threshold clipped to the range.
EDGE_THRESHOLD_NOISE_LEVELS, EDGE_THRESHOLD_RANGE = 2.5, (0.03, 0.25)
# The standard error of Z where the sample size is unknown: that of about 1,000 samples.
DEFAULT_NOISE_LEVEL = 0.03
# The lower bound of g·h, the target of a diagonal entry.
MIN_DIAGONAL = 0.03
# ρ of `RegularizedWhiteningManifold`.
PROXIMAL_WEIGHT = 0.4
# Rows of two orthogonal factors whose inner product exceeds this belong to one block.
MIN_ROW_OVERLAP = 0.15
# Douglas–Rachford steps between assignments of rows to nodes.
ROW_ASSIGNMENT_PERIOD = 10
# Annealing sweeps between updates of g and checks of the deadline.
ANNEALING_BATCH_SIZE = 10
# Projections use float32 from this many nodes on.
SINGLE_PRECISION_MIN_NODES = 200

# ---- Polynomial filters, whose thresholds are in units of a typical weight

ROOT_SCHEDULE = DouglasRachfordSchedule(final_threshold=0.13, relaxation=0.7, projection_steps=20)
# Later runs draw their initial threshold from this range.
INITIAL_THRESHOLD_RANGE = (ROOT_SCHEDULE.initial_threshold, 2.0)
# A perturbation rotates one neighborhood, plus one for each this many nodes.
NODES_PER_ROTATION = 25
