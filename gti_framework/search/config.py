"""The parameters of the rules in `schedule` and `screened.schedule`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchConfig:
    """The schedule's parameters, tuned on planted graphs. A stall is a run that does not lower the score."""

    # The short phase may spend the operations of this many Newton steps, plus one per entry of the shift.
    steps_per_phase: int = 1200
    long_phase_multiplier: int = 3
    # The consecutive stalls that end a phase. Above `full_effort_max_nodes` they fall as 1/N.
    short_phase_stalls: int = 3
    long_phase_stalls: int = 24
    full_effort_max_nodes: int = 50
    # The stalls allowed after the fit test accepts, because it can miss a small wrong subgraph.
    unequal_noise_stalls: int = 6
    cyclic_stalls: int = 14
    marginal_fit_stalls: int = 8
    marginal_p_value: float = 0.02
    # From this size a clearly accepted graph ends the search at once.
    large_graph_min_nodes: int = 800
    # Up to this size ties are common, and every proposal is cheap to fit.
    small_graph_max_nodes: int = 8
    # A more general noise model is searched if each extra parameter saves this deviance on the best graph.
    min_deviance_per_parameter: float = 3.0
    # A candidate whose `base_score` is within this fraction of the best may still overtake it.
    relative_score_margin: float = 0.3
    # A branch this many edge penalties behind the best graph gets no further latent factor or selection.
    # The margin for factors is wider if the best graph is dense.
    score_margin_edges: float = 4.0
    dense_factor_margin_edges: float = 24.0
    # A graph is dense, and may approximate a sparser one with strong feedback, from this many edges and this
    # loss of the empty graph, both per node.
    dense_edges_per_node: float = 2.2
    min_dependence_per_node: float = 0.22
    # One graph is clearly sparser than another below this ratio of edge counts.
    sparser_edge_ratio: float = 0.8
    # Cycles get the long phase once they bring `base_score` below this fraction of the best DAG's.
    cyclic_score_ratio: float = 0.9
    # The random starts that look for ties in a small graph, from samples and from exact moments.
    random_starts: int = 6
    exact_random_starts: int = 40
    # The order search restarts `order_restart_budget` / N² times, and at most `max_order_restarts` times
    # unless it is thorough.
    order_restart_budget: int = 4000
    max_order_restarts: int = 4
    # The stalled sweeps that end a thorough order search, and the restarts of the native `BestDAG` solver.
    max_stalled_sweeps: int = 2
    solver_order_restarts: int = 16
    # Up to this size an exact solution of the best DAG takes about as long as the order search.
    exact_dag_max_nodes: int = 16
    max_exact_dag_solves: int = 12
    # The runs of the polynomial model's root search: in total, and after acceptance if ties are likely.
    max_root_runs: int = 52
    root_tie_stalls: int = 12
    # The stalls of the search for a graph under unknown coefficients, until the fit test accepts.
    commuting_graph_stalls: int = 6
    # While no form of the graph filter explains the data, the margin for unfitted starts is this much wider.
    start_margin_factor: float = 3.0
    # A filter nearly fits up to this RMSEA.
    close_fit_max_rmsea: float = 0.03
    # Fitting and selection can lower the `excess_score` of a filter's start by this fraction.
    filter_gain_fraction: float = 0.25
    # The screened search tries edges in place of a factor whose effective number of nodes is below this.
    local_factor_max_nodes: int = 250


DEFAULT_CONFIG = SearchConfig()
