"""The published file: preprocessing, model and prediction in one graph over the raw columns.

All arithmetic is in double precision, so that a row's prediction does not depend on the batch it
is in and the accuracy is the same wherever the file runs.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from onnx import GraphProto, TensorProto, compose, helper

from fl_metrics.metrics import Floats
from fl_metrics.model.calendar import CYCLES, TimePart, clock_changes
from fl_metrics.model.columns import as_codes
from fl_metrics.model.schema import METADATA_KEY, Metadata, Schema
from fl_metrics.onnx_graph import Graph
from fl_metrics.scoring import open_session
from infra.data.parsing.categories import ANSWERS

_OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
_IR_VERSION = 8


def export(model: GraphProto, metadata: Metadata) -> bytes:
    """For a model whose graph leads from prepared features to scores."""

    def scores(graph: Graph, schema: Schema) -> str:
        prefix = f"{graph.prefix}model/"
        graph.rename(_features(graph, schema), f"{prefix}features")
        inner = compose.add_prefix_graph(model, prefix)
        graph.nodes += inner.node
        graph.constants += inner.initializer
        return f"{prefix}scores"

    return export_scores(scores, metadata)


def export_scores(scores: Callable[[Graph, Schema], str], metadata: Metadata) -> bytes:
    """`scores` adds the way from the raw columns to the scores, and names those."""
    schema = metadata.columns
    columns = {
        **dict.fromkeys(schema.numeric_columns, TensorProto.DOUBLE),
        **dict.fromkeys(schema.texts, TensorProto.STRING),
    }
    prefix = "nwfed/"
    while any(name.startswith(prefix) for name in columns):
        prefix += "/"
    graph = Graph(prefix)
    outputs = []
    for name, value, kind, shape in _predictions(graph, schema, scores(graph, schema)):
        while name in columns:
            name += "_"
        graph.rename(value, name)
        outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
    inputs = [helper.make_tensor_value_info(n, kind, ["rows", 1]) for n, kind in columns.items()]
    file = helper.make_model(
        graph.finish(inputs, outputs),
        opset_imports=_OPSETS,
        ir_version=_IR_VERSION,
        producer_name="nwfed",
    )
    helper.set_model_props(file, {METADATA_KEY: metadata.model_dump_json(exclude_none=True)})
    content: bytes = file.SerializeToString()
    return content


def run_graph(model: GraphProto, features: Floats) -> Floats:
    """A model's own part of the file, from features to scores."""
    file = helper.make_model(model, opset_imports=_OPSETS, ir_version=_IR_VERSION)
    session = open_session(file.SerializeToString())
    scores: Floats = session.run(["scores"], {"features": np.ascontiguousarray(features)})[0]
    return scores


def _features(graph: Graph, schema: Schema) -> str:
    parts = []
    if scalings := schema.numbers.values():
        raw = graph.apply("Concat", *schema.numbers, axis=1)
        centred = graph.apply("Sub", raw, np.array([scaling.mean for scaling in scalings], float))
        scaled = graph.apply("Div", centred, np.array([s.scale for s in scalings], float))
        parts.append(graph.apply("Where", is_missing(graph, raw), np.zeros(1), scaled))
    codes = [category_code(graph, name, known) for name, known in schema.texts.items()]
    codes += [
        time_part(graph, name, part, schema.reading.time_zone(name))
        for name, each in schema.calendar.items()
        for part in each
    ]
    if codes:
        flags = [
            graph.apply("OneHotEncoder", code, domain="ai.onnx.ml", cats_int64s=range(size))
            for code, (_, size) in zip(codes, schema.categories, strict=True)
        ]
        flat = graph.apply("Flatten", graph.apply("Concat", *flags, axis=2))
        doubles = graph.apply("Cast", flat, to=TensorProto.DOUBLE)
        parts.append(graph.apply("Sub", doubles, np.array(schema.offsets)))
    return graph.apply("Concat", *parts, axis=1)


def category_code(graph: Graph, name: str, known: list[str]) -> str:
    """Spellings follow from the categories alone, so the file shows no participant's own."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    words = (*known, *ANSWERS, *ANSWERS.values())
    spellings = sorted({case(word) for word in words for case in cases})
    return graph.apply(
        "LabelEncoder",
        name,
        domain="ai.onnx.ml",
        keys_strings=spellings,
        values_int64s=as_codes(pl.Series(spellings), known).tolist(),
    )


def time_part(graph: Graph, name: str, part: TimePart, zone: str) -> str:
    """As `calendar_part`, with -1 for a missing time."""
    per_day, offset, length = (np.array(number) for number in CYCLES[part])
    local = graph.apply("Add", name, _utc_offset(graph, name, zone))
    units = graph.apply("Add", graph.apply("Mul", local, per_day * 1.0), offset)
    whole = graph.apply("Cast", graph.apply("Floor", units), to=TensorProto.INT64)
    return graph.apply(
        "Where", is_missing(graph, name), np.array(-1), graph.apply("Mod", whole, length)
    )


def _utc_offset(graph: Graph, name: str, zone: str) -> str:
    """ONNX has no search, so this one halves the table of the zone's changes step by step."""
    starts, offsets = clock_changes(zone)
    table, place = graph.apply("Identity", starts), graph.apply("Identity", np.array(0))
    for bit in reversed(range((len(starts) - 1).bit_length())):
        probe = graph.apply("Add", place, np.array(2**bit))
        probe = graph.apply("Min", probe, np.array(len(starts) - 1))
        reached = graph.apply("GreaterOrEqual", name, graph.apply("Gather", table, probe))
        place = graph.apply("Where", reached, probe, place)
    return graph.apply("Gather", offsets, place)


def is_missing(graph: Graph, numbers: str) -> str:
    return graph.apply("IsNaN", graph.apply("Cast", numbers, to=TensorProto.FLOAT))


def _predictions(
    graph: Graph, schema: Schema, scores: str
) -> list[tuple[str, str, int, list[int]]]:
    if not schema.classes:
        scaled = graph.apply("Mul", scores, np.array(schema.target.scale, float))
        value = graph.apply("Add", scaled, np.array(schema.target.mean, float))
        return [
            ("prediction", graph.apply("Reshape", value, np.array([-1])), TensorProto.DOUBLE, [])
        ]
    probabilities = graph.apply("Softmax", scores, axis=1)
    likeliest = graph.apply("ArgMax", probabilities, axis=1, keepdims=0)
    name = graph.apply("Gather", np.array(schema.classes, object), likeliest)
    return [
        ("prediction", name, TensorProto.STRING, []),
        ("probabilities", probabilities, TensorProto.DOUBLE, [len(schema.classes)]),
    ]
