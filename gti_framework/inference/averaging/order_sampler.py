"""A Gibbs sampler over node orders and noise models, with the parent sets summed out.

This is order MCMC (Friedman and Koller, 2003). Each node has a position in [0, 1], so the prior on orders is
uniform, and an update visits only the nodes that share a candidate edge with the one that moves.
"""

import math
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled


class Neighbors(NamedTuple):
    """For each node v, the nodes u whose order relative to v matters, in compressed sparse rows.

    Attributes
    ----------
    offsets : int array, shape (N + 1,)
    nodes : int array
        The nodes u.
    incoming_bits, outgoing_bits : int arrays
        The bit of u among the candidates of v, and of v among those of u; 0 if it is no candidate.
    precedence_gains : array
        The log weight that an order gains if u precedes v.
    """

    offsets: Indices
    nodes: Indices
    incoming_bits: Indices
    outgoing_bits: Indices
    precedence_gains: Vector


@compiled(inline="always")
def _draw_index(log_weights: Vector, factors: Vector, count: int, uniform: float) -> int:
    """Draw k < `count` with a probability proportional to factors[k]·exp(log_weights[k])."""
    largest, total = -math.inf, 0.0
    for k in range(count):
        largest = max(largest, log_weights[k]) if factors[k] > 0 else largest
    for k in range(count):
        if factors[k] > 0 and log_weights[k] > largest - 30:
            total += factors[k] * math.exp(log_weights[k] - largest)
        log_weights[k] = total
    for k in range(count - 1):
        if log_weights[k] > uniform * total:
            return k
    return count - 1


@compiled()
def sample_orders(
    log_sums: Matrix,
    neighbors: Neighbors,
    positions: Matrix,
    allowed_sets: Indices,
    noise_models: Indices,
    inverse_temperatures: Vector,
    uniforms: Matrix,
) -> Vector:
    """Run S sweeps over the N nodes, and return the log weight of the state after each.

    Parameters
    ----------
    log_sums : array, shape (M, N, 2^K)
        The tables of `sum_over_subsets` under each of M noise models.
    neighbors : Neighbors
    positions, allowed_sets, noise_models : arrays, shapes (S + 1, N), (S + 1, N) and (S + 1,)
        The states: the initial one first, and each later one is written. `allowed_sets` holds the candidates
        that precede each node.
    inverse_temperatures : array, shape (S,)
    uniforms : array, shape (S, 2N + 1)
    """
    model_count, node_count, _ = log_sums.shape
    size = node_count + model_count
    log_weights, lengths, bounds = np.empty(size), np.empty(size), np.empty(size + 1)
    # Each node's neighbours stay sorted by position, so that an insertion sort has little to do.
    entries, totals = np.empty(len(neighbors.nodes), np.int64), np.empty(len(uniforms))
    for k in range(len(entries)):
        entries[k] = k
    for sweep in range(len(uniforms)):
        position, allowed, table = (
            positions[sweep + 1],
            allowed_sets[sweep + 1],
            log_sums[noise_models[sweep]],
        )
        for v in range(node_count):
            position[v], allowed[v] = positions[sweep, v], allowed_sets[sweep, v]
        for v in range(node_count):
            first, degree = neighbors.offsets[v], neighbors.offsets[v + 1] - neighbors.offsets[v]
            bounds[0], bounds[degree + 1] = 0.0, 1.0
            for k in range(degree):
                entry, slot = entries[first + k], k
                value = position[neighbors.nodes[entry]]
                while slot and bounds[slot] > value:
                    bounds[slot + 1], entries[first + slot] = bounds[slot], entries[first + slot - 1]
                    slot -= 1
                bounds[slot + 1], entries[first + slot] = value, entry
                allowed[v] &= ~neighbors.incoming_bits[entry]

            own_set, others_gain = allowed[v], 0.0
            for k in range(degree + 1):
                log_weights[k] = inverse_temperatures[sweep] * (table[v, own_set] + others_gain)
                lengths[k] = bounds[k + 1] - bounds[k]
                if k < degree:
                    entry = entries[first + k]
                    u, bit = neighbors.nodes[entry], neighbors.outgoing_bits[entry]
                    own_set |= neighbors.incoming_bits[entry]
                    others_gain += table[u, allowed[u] & ~bit] - table[u, allowed[u] | bit]
                    others_gain += neighbors.precedence_gains[entry]
            chosen = _draw_index(log_weights, lengths, degree + 1, uniforms[sweep, 2 * v])
            position[v] = bounds[chosen] + lengths[chosen] * uniforms[sweep, 2 * v + 1]
            for k in range(degree):
                entry = entries[first + k]
                u, bit = neighbors.nodes[entry], neighbors.outgoing_bits[entry]
                allowed[v] |= neighbors.incoming_bits[entry] * (k < chosen)
                allowed[u] = allowed[u] & ~bit if k < chosen else allowed[u] | bit

        for model in range(model_count):
            total = 0.0
            for v in range(node_count):
                total += log_sums[model, v, allowed[v]]
            bounds[model], log_weights[model], lengths[model] = (
                total,
                inverse_temperatures[sweep] * total,
                1.0,
            )
        noise_models[sweep + 1] = _draw_index(log_weights, lengths, model_count, uniforms[sweep, -1])
        totals[sweep] = bounds[noise_models[sweep + 1]]
    return totals
