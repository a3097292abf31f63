"""Boosted trees in ONNX: a flag for each split in use, and a tree ensemble over those flags."""

import numpy as np
from onnx import TensorProto

from fl_metrics.horizontal.forest import Forest
from fl_metrics.metrics import Floats
from fl_metrics.model.onnx_file import category_code, is_missing, time_part
from fl_metrics.model.schema import Schema
from fl_metrics.onnx_graph import Graph
from fl_metrics.trees.bins import Binning, Codes
from infra.crypto.mpc.engine import Flags


def forest_scores(graph: Graph, schema: Schema, forest: Forest, weights: Floats) -> str:
    trees, inner = forest.trees(weights).reshape(-1, 2 ** (forest.depth + 1)), 2**forest.depth
    choices = trees[:, :inner].astype(np.int64)
    used = np.unique(choices[choices > 0])
    owners = forest.feature_of[used]
    codes = {name: category_code(graph, name, known) for name, known in schema.texts.items()}
    flags = []
    for owner in np.unique(owners):
        binning, left = forest.binnings[owner], forest.goes_left[used[owners == owner]]
        if binning.categories is None:
            flags.append(_number_goes_left(graph, binning, left))
        else:
            bins = binning.bins_of_categories(schema.texts[binning.name])
            flags.append(_category_goes_left(graph, codes[binning.name], bins, left))
    tree, node = (each.ravel() for each in np.mgrid[: len(trees), 1 : 2 * inner])
    leaf, choice = node >= inner, choices[tree, node % inner]
    # Leaves are multiples of 2^-12, so their sum is exact in the ensemble's single precision.
    summed = graph.apply(
        "TreeEnsembleRegressor",
        graph.apply("Concat", *flags, axis=1),
        domain="ai.onnx.ml",
        n_targets=schema.outputs,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=(node - 1).tolist(),
        nodes_modes=np.where(leaf, "LEAF", "BRANCH_GT").tolist(),
        nodes_featureids=np.searchsorted(used, choice).tolist(),
        nodes_values=np.where(choice, 0.5, -1.0).tolist(),
        nodes_truenodeids=np.where(leaf, 0, 2 * node - 1).tolist(),
        nodes_falsenodeids=np.where(leaf, 0, 2 * node).tolist(),
        target_treeids=tree[leaf].tolist(),
        target_nodeids=(node[leaf] - 1).tolist(),
        target_ids=(tree[leaf] % forest.outputs + schema.outputs - forest.outputs).tolist(),
        target_weights=trees[:, inner:].ravel().tolist(),
    )
    prior = np.r_[np.zeros(schema.outputs - forest.outputs), weights[: forest.outputs]]
    return graph.apply("Add", graph.apply("Cast", summed, to=TensorProto.DOUBLE), prior)


def _category_goes_left(graph: Graph, code: str, bins: Codes, left: Flags) -> str:
    """[rows, splits], from the bins that go left at each split."""
    found = graph.apply("Gather", bins.astype(np.int32), code)
    return graph.apply("Flatten", graph.apply("Gather", left.T.astype(np.float32), found))


def _number_goes_left(graph: Graph, binning: Binning, left: Flags) -> str:
    name, otherwise = binning.name, left[:, binning.fallback].astype(np.float32)
    values = name
    if binning.part:
        whole = time_part(graph, name, binning.part, binning.time_zone)
        values = graph.apply("Cast", whole, to=TensorProto.DOUBLE)
    tops = np.array([-np.inf, *binning.edges, np.inf])[left[:, : len(binning.edges) + 1].sum(1)]
    below = graph.apply("Cast", graph.apply("LessOrEqual", values, tops), to=TensorProto.FLOAT)
    return graph.apply("Where", is_missing(graph, name), otherwise, below)
