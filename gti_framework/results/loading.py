"""Loading of saved results. `io.archive` defines the file format."""

import os
from collections.abc import Hashable
from typing import Any

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.core.estimate import Estimate
from gti_framework.core.probabilities import Deferred
from gti_framework.io.archive import (
    CORRUPTION_ERRORS,
    check_condition,
    decode_field,
    decode_fields,
    read_document,
)
from gti_framework.io.atomic import PathLike
from gti_framework.results.bootstrap import Bootstrap
from gti_framework.results.result import ESTIMATE_FIELDS, Result
from gti_framework.results.windows import Windows


def load(path: PathLike) -> Any:
    """The `Result`, `Bootstrap` or `Windows` that `save` wrote to the JSON file at `path`."""
    document = read_document(path)
    try:
        return DECODERS[document["kind"]](document, document["version"])
    except CORRUPTION_ERRORS as error:
        raise InputError(f"{os.fspath(path)} is damaged: {error!s:.300}") from None
    except MemoryError:
        raise InputError(f"{os.fspath(path)} holds a graph that does not fit in memory") from None


def _decode_result(document: dict[str, Any], file_version: int) -> Result:
    values = decode_fields(document, file_version)
    estimate = Estimate(**{name: values.pop(name) for name in values.keys() & ESTIMATE_FIELDS})
    if "between_groups" in document:
        between = _decode_result(document["between_groups"], file_version)
        check_condition(between.nodes == values["nodes"], "between_groups: expected the same nodes")
        values["group_mean_fit"] = Deferred(lambda: between)
    result = Result(estimate, **values)
    if result.steps:
        from gti_framework.prediction.steps import check_step_records

        check_step_records(result.steps, result.nodes)
    return result


def _decode_bootstrap(document: dict[str, Any], file_version: int) -> Bootstrap:
    result = _decode_result(document["result"], file_version)
    schemas = {"positions": np.ndarray, "weights": np.ndarray, "block_length": int, "notes": list[str]}
    positions, weights, *others = (decode_field(document, name, schema) for name, schema in schemas.items())
    size = result.shift.size + result.lagged.size
    check_condition(
        positions.dtype.kind in "iu" and all(0 <= position < size for position in positions.tolist()),
        f"positions: expected integers in [0, {size})",
    )
    has_valid_shape = len(weights) and weights.shape[1:] == positions.shape
    check_condition(
        has_valid_shape and weights.dtype.kind == "f" and np.isfinite(weights).all(),
        "weights: expected a finite number for each resample and position",
    )
    predictability, subsamples = (
        decode_field(document, name, np.ndarray | None) if file_version >= 3 else None
        for name in ("predictability", "subsamples")
    )
    if predictability is not None:
        is_valid = predictability.dtype.kind == "f" and predictability.shape == (
            len(weights),
            len(result.nodes),
        )
        check_condition(is_valid, "predictability: expected a number for each resample and node")
    if subsamples is not None:
        is_valid = subsamples.dtype.kind == "f" and len(subsamples) and subsamples.shape[1:] == (6,)
        check_condition(is_valid, "subsamples: expected rows of 6 numbers")
    block_length, notes = others
    return Bootstrap(result, positions, weights, block_length, notes, predictability, subsamples)


def _decode_windows(document: dict[str, Any], file_version: int) -> Windows:
    results = [_decode_result(encoded, file_version) for encoded in document["results"]]
    spans = [(start, stop) for start, stop in decode_field(document, "spans", list[list[int]])]
    check_condition(len(spans) == len(results) > 0, "spans: expected one for each result")
    check_condition(len({repr(result.nodes) for result in results}) == 1, "nodes: differ between windows")
    groups = decode_field(document, "groups", list[Hashable]) if "groups" in document else []
    check_condition(len(groups) in (0, len(results)), "groups: expected one for each result")
    window, notes = decode_field(document, "window", int), decode_field(document, "notes", list[str])
    pairs = decode_field(document, "times", list[list[str]]) if "times" in document else []
    check_condition(len(pairs) in (0, len(results)), "times: expected one pair for each result")
    return Windows(results, spans, window, notes, groups, [(first, last) for first, last in pairs])


DECODERS = {"result": _decode_result, "bootstrap": _decode_bootstrap, "windows": _decode_windows}
