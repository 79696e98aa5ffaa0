"""The versioned JSON format of saved results. Every release must open all earlier versions."""

import json
import math
import os
from collections.abc import Hashable, Mapping
from dataclasses import is_dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_origin, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from gti_framework.base.arrays import find_nonzero
from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note, get_note_code
from gti_framework.core.calibration import Calibration
from gti_framework.core.estimate import FitTest, GroupWeights
from gti_framework.core.probabilities import Deferred, EdgeProbabilities
from gti_framework.io.atomic import PathLike
from gti_framework.io.nesting import parse_with_depth_limit
from gti_framework.io.packed_arrays import pack_vector, unpack_vector
from gti_framework.io.tagged_json import decode_tagged, encode_tagged, to_nested_lists
from gti_framework.optimization.problems import Solution

if TYPE_CHECKING:
    import pandas as pd

FORMAT = "gti-framework"
VERSION = 3
CORRUPTION_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
# Up to this node count every matrix is written as nested lists, the easiest form for other programs.
MAX_DENSE_NODE_COUNT = 1000
INDEX_DTYPE, FLOAT_DTYPE = "<i4", "<f8"
_get_type_adapter = cache(partial(TypeAdapter, config=ConfigDict(arbitrary_types_allowed=True)))


class ArraySchema(NamedTuple):
    """An array whose number of node axes is in `ranks`, after a leading lag axis if `has_lag_axis`.

    It is saved as nested lists, or in coordinate form: `shape`, `indices` for each axis, and `values`.
    """

    ranks: tuple[int, ...] = (2,)
    dtype: type = float
    has_lag_axis: bool = False


# The schema of a square matrix over the nodes and their lags.
JOINT_MATRIX = "joint matrix"


class FieldSchema(NamedTuple):
    """A field of a result. In a file older than `added_in_version`, it takes its default.

    `schema` is a type, an `ArraySchema`, or a list that holds the schema of its items.
    """

    added_in_version: int
    schema: Any
    is_nullable: bool = True


FIELDS = {
    "nodes": FieldSchema(1, list[Hashable], is_nullable=False),
    "shift": FieldSchema(1, ArraySchema(), is_nullable=False),
    "directed": FieldSchema(1, bool, is_nullable=False),
    "stderr": FieldSchema(1, ArraySchema()),
    "determined": FieldSchema(1, ArraySchema(dtype=bool)),
    "noise": FieldSchema(1, ArraySchema(ranks=(0, 1, 2))),
    "covariance": FieldSchema(1, ArraySchema()),
    "fit_test": FieldSchema(1, FitTest),
    "alternatives": FieldSchema(1, [ArraySchema()]),
    "description": FieldSchema(1, str, is_nullable=False),
    "notes": FieldSchema(1, list[str], is_nullable=False),
    "n_samples": FieldSchema(1, float),
    "solutions": FieldSchema(1, [Solution], is_nullable=False),
    "settings": FieldSchema(1, dict[str, Any], is_nullable=False),
    "recovers": FieldSchema(1, Literal["weights", "shape", "support"], is_nullable=False),
    "parameters": FieldSchema(2, dict[str, np.ndarray | list[Any]], is_nullable=False),
    "score": FieldSchema(2, float),
    "stopped": FieldSchema(2, str),
    "dispersion": FieldSchema(2, float),
    "origin": FieldSchema(2, str),
    "assumptions": FieldSchema(2, str),
    "advice": FieldSchema(2, str),
    "lagged": FieldSchema(2, ArraySchema(has_lag_axis=True), is_nullable=False),
    "lagged_stderr": FieldSchema(2, ArraySchema(has_lag_axis=True)),
    "by_group": FieldSchema(2, GroupWeights),
    "arrows_rest_on": FieldSchema(2, str),
    "node_scales": FieldSchema(3, ArraySchema(ranks=(1,))),
    "probabilities": FieldSchema(3, EdgeProbabilities),
    "joint_covariance": FieldSchema(3, JOINT_MATRIX),
    "mean": FieldSchema(3, ArraySchema(ranks=(1,))),
    "steps": FieldSchema(3, list[dict[str, Any]]),
    "calibration": FieldSchema(3, Calibration),
}


def format_document(kind: str, edges: pd.DataFrame, body: Mapping[str, Any]) -> str:
    """Return the file's text: the header, `edges` and the encoded `body`, one top-level key per line."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": version(FORMAT),
        "kind": kind,
        "edges": [
            {key: encode_tagged(value) if value == value else None for key, value in row.items()}
            for row in edges.to_dict("records")
        ],
        **body,
    }
    lines = [f'"{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_document(path: PathLike) -> dict[str, Any]:
    """Parse the file at `path`, and check its format name and version."""
    name = os.fspath(path)
    try:
        document = parse_with_depth_limit(json.loads, Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{name} is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved result")
    if document.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{name} has format version {document.get('version')!r:.20}, but this release reads "
            f"only up to {VERSION}; upgrade gti-framework"
        )
    return document


def encode_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """Encode the `values` of a result's `FIELDS` as JSON data."""
    document = {name: _encode_value(FIELDS[name].schema, value) for name, value in values.items()}
    return document | {"note_codes": list(map(get_note_code, values["notes"]))}


def decode_fields(document: Mapping[str, Any], file_version: int) -> dict[str, Any]:
    """Decode and validate the `FIELDS` that exist in `file_version`."""
    node_count = len(nodes := decode_field(document, "nodes", FIELDS["nodes"].schema))
    check_condition(len(set(nodes) - {None}) == node_count > 1, "nodes: expected at least 2 distinct names")
    values: dict[str, Any] = {}
    for name, (added_in_version, schema, is_nullable) in FIELDS.items():
        if added_in_version <= file_version:
            is_null = is_nullable and name in document and document[name] is None
            lag_count = len(values.get("lagged", ()))
            values[name] = None if is_null else decode_field(document, name, schema, node_count, lag_count)
    for name in values.keys() & {"shift", "lagged"}:
        extremes = [values[name].min(initial=0), values[name].max(initial=0)]
        check_condition(np.isfinite(extremes).all(), f"{name}: not finite")
    if (stderr := values.get("lagged_stderr")) is not None:
        check_condition(len(stderr) == len(values["lagged"]), "lagged_stderr: expected one for each lag")
    if file_version < 3:
        return values | {"node_scales": _derive_node_scales(values)}
    has_kinds = all(isinstance(step.get("kind"), str) for step in values["steps"] or ())
    check_condition(has_kinds, "steps: expected a kind for each step")
    codes = decode_field(document, "note_codes", list[str | None])
    check_condition(len(codes) == len(values["notes"]), "note_codes: expected one for each note")
    notes = [Note(code, text) if code else text for code, text in zip(codes, values["notes"], strict=True)]
    return values | {"notes": notes}


def _derive_node_scales(values: Mapping[str, Any]) -> np.ndarray | None:
    """Migrate from versions 1 and 2, which marked unit-free weights only in `description`."""
    if (covariance := values["covariance"]) is None:
        return None
    is_unit_free = "unit-free" in values["description"] and np.ndim(values["noise"]) == 1
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(covariance.diagonal() / (values["noise"] if is_unit_free else 1))


def decode_field(
    document: Mapping[str, Any], name: str, schema: Any, node_count: int = 0, lag_count: int = 0
) -> Any:
    """Decode `document[name]`, or raise a `ValueError` that names the field."""
    try:
        return _decode_value(schema, document[name], node_count, lag_count)
    except CORRUPTION_ERRORS as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else f"{error!s:.200}"
        raise ValueError(f"{name}: {reason if name in document else 'missing'}") from None


def check_condition(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _encode_value(schema: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(schema, list):
        return [_encode_value(schema[0], item) for item in value]
    if isinstance(schema, ArraySchema):
        return _encode_array(schema, np.asarray(value))
    if schema is JOINT_MATRIX:
        return pack_vector(value.ravel(), FLOAT_DTYPE)
    if schema is Calibration:
        calibration = value.get_value()
        fields = encode_tagged(vars(calibration) | {"covariance": None})
        return fields | {"covariance": _encode_value(JOINT_MATRIX, calibration.covariance)}
    if schema is EdgeProbabilities:
        return {
            name: pack_vector(vector, FLOAT_DTYPE if vector.dtype.kind == "f" else INDEX_DTYPE)
            for name, vector in vars(value.get_value()).items()
            if vector is not None
        }
    if isinstance(value, GroupWeights):
        arrays = {name: to_nested_lists(array) for name, array in vars(value).items() if name != "labels"}
        return {"labels": encode_tagged(list(value.labels)), **arrays}
    return encode_tagged(vars(value) if is_dataclass(value) else value)


def _encode_array(schema: ArraySchema, array: np.ndarray) -> Any:
    is_large = array.ndim == 2 and len(array) > MAX_DENSE_NODE_COUNT
    if schema.has_lag_axis or (is_large and (array.ndim + 1) * np.count_nonzero(array) < array.size):
        indices = find_nonzero(array)
        return {
            "shape": array.shape,
            "indices": [axis.tolist() for axis in indices],
            "values": to_nested_lists(array[indices]),
        }
    return to_nested_lists(array)


def _decode_value(schema: Any, encoded: Any, node_count: int, lag_count: int = 0) -> Any:
    """Invert `_encode_value`, and raise unless the value conforms to `schema`."""
    if isinstance(schema, list):
        return [_decode_value(schema[0], item, node_count) for item in _validate_type(list, encoded)]
    if isinstance(schema, ArraySchema):
        return _decode_array(schema, encoded, node_count)
    if schema is JOINT_MATRIX:
        size = (lag_count + 1) * node_count
        matrix = unpack_vector(encoded, FLOAT_DTYPE, size**2).reshape(size, size)
        check_condition(np.isfinite(matrix).all(), "not finite")
        return matrix
    if schema is Calibration:
        calibration = _decode_calibration(encoded, node_count, lag_count)
        return Deferred(lambda: calibration)
    if schema is EdgeProbabilities:
        probabilities = _decode_probabilities(encoded, node_count, lag_count)
        return Deferred(lambda: probabilities)
    if schema is GroupWeights:
        return _decode_group_weights(encoded, node_count, lag_count)
    if isinstance(schema, type) and is_dataclass(schema):
        record = schema(**decode_tagged(encoded))
        for name, hint in get_type_hints(schema).items():
            hint = getattr(hint, "__value__", hint)
            if hint in (int, float, float | None, str) or get_origin(hint) is Literal:
                _validate_type({int: float}.get(hint, hint), getattr(record, name))
        return record
    return _validate_type(schema, decode_tagged(encoded))


def _decode_array(schema: ArraySchema, encoded: Any, node_count: int) -> np.ndarray:
    is_sparse = isinstance(encoded, dict)
    values: np.ndarray = np.array(encoded["values"] if is_sparse else encoded, schema.dtype)
    shape = tuple(_validate_type(list[int], encoded["shape"])) if is_sparse else values.shape
    check_condition(
        shape[schema.has_lag_axis :] in [(node_count,) * rank for rank in schema.ranks],
        f"shape {shape} does not match {node_count} nodes",
    )
    if not is_sparse:
        return values
    array: np.ndarray = np.zeros(shape, schema.dtype)
    indices = _decode_indices(encoded["indices"], shape)
    check_condition(values.shape == indices[0].shape, "expected one value for each index")
    array[indices] = values
    return array


def _decode_group_weights(encoded: Any, node_count: int, lag_count: int) -> GroupWeights:
    labels = _validate_type(list[Hashable], decode_tagged(encoded["labels"]))
    lags, targets, sources = _decode_indices(
        [encoded[name] for name in ("lags", "targets", "sources")], (lag_count + 1, node_count, node_count)
    )
    weights = np.array(encoded["weights"], float)
    check_condition(
        weights.shape == (len(set(labels)), len(lags)), "expected one weight for each group and edge"
    )
    check_condition(len(labels) == len(weights), "a label occurs twice")
    return GroupWeights(labels, lags, targets, sources, weights)


def _decode_calibration(encoded: Any, node_count: int, lag_count: int) -> Calibration:
    covariance = encoded["covariance"]
    covariance = (
        None if covariance is None else _decode_value(JOINT_MATRIX, covariance, node_count, lag_count)
    )
    names = "residual_scales", "thresholds", "tail_probabilities"
    scales, thresholds, tails = (np.array(decode_tagged(encoded[name]), float) for name in names)
    check_condition(
        scales.shape == (node_count,) and (scales > 0).all(), "expected a positive scale per node"
    )
    has_valid_shape = thresholds.shape == tails.shape == (max(len(tails), 2),)
    check_condition(has_valid_shape and (tails > 0).all(), "expected a positive probability per threshold")
    return Calibration(covariance, _validate_type(float, encoded["sample_weight"]), scales, thresholds, tails)


def _decode_probabilities(encoded: Any, node_count: int, lag_count: int) -> EdgeProbabilities:
    shape = (lag_count + 1, node_count, node_count)
    axes = [
        unpack_vector(encoded[name], INDEX_DTYPE, math.prod(shape)) for name in ("lags", "targets", "sources")
    ]
    lags, targets, sources = _validate_indices(np.array(axes, int), shape)
    names = ["adjacency", "forward", "reverse"] if "forward" in encoded else ["adjacency"]
    vectors = np.array([unpack_vector(encoded[name], FLOAT_DTYPE, len(lags)) for name in names])
    check_condition(vectors.shape[1] == len(lags), "expected one probability for each pair")
    check_condition((np.abs(vectors - 0.5) <= 0.5 + 1e-6).all(), "a probability is outside [0, 1]")
    return EdgeProbabilities(lags, targets, sources, *vectors)


def _decode_indices(encoded: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return _validate_indices(np.array(_validate_type(list[list[int]], encoded), int), shape)


def _validate_indices(indices: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Check that `indices`, with one row per axis, address distinct entries of an array of `shape`."""
    check_condition(
        len(indices) == len(shape) and ((indices.T >= 0) & (shape > indices.T)).all(),
        f"an index is outside the shape {shape}",
    )
    flat_indices = np.ravel_multi_index(tuple(indices), shape) if indices.size else indices[0]
    check_condition(len(np.unique(flat_indices)) == len(flat_indices), "an index occurs twice")
    return tuple(indices)


def _validate_type(annotation: Any, value: Any) -> Any:
    _get_type_adapter(annotation).validate_python(value, strict=True)
    return value
