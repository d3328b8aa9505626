"""What the converters' exports leave out of ai.onnx.ml."""

from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper
from runtime_cases import RANDOM, Arrays, declare, f32, floats, integers, save_case

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
# Features and thresholds are drawn from few numbers, so that they are often equal.
EDGES = [-np.inf, -1.5, -1e-45, -0.0, 0.0, 1e-45, 0.1, 1, 1 + 2**-23, 2, 3, np.inf]
# ONNX Runtime tests only whole numbers against sets.
MEMBERS = [0, 1, 2, 3, 7, 40]


def node(operator: str, inputs: str, outputs: str, **attributes: Any) -> NodeProto:
    return helper.make_node(
        operator, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes
    )


def case(name: str, nodes: list[NodeProto], sets: list[Arrays], opset: int = 3) -> None:
    inputs = [declare(key, [one[key] for one in sets]) for key in sets[0]]
    names = [name for one in nodes for name in one.output]
    outputs = list(map(helper.make_empty_tensor_value_info, names))
    model = helper.make_model(
        helper.make_graph(nodes, name, inputs, outputs),
        ir_version=10,
        opset_imports=[
            helper.make_opsetid("", 21),
            helper.make_opsetid("ai.onnx.ml", opset),
        ],
    )
    save_case(f"ml_{name}", model, sets)


def rows_of(numbers: list[float], kind: str) -> list[Arrays]:
    return [{"x": RANDOM.choice(numbers, (n, 4)).astype(kind)} for n in (300, 1, 0)]


def forest_by_ids(prefix: str, trees: int, depth: int, targets: int) -> dict[str, Any]:
    """Lopsided trees of every mode, whose leaves vote for one target or two."""
    nodes, votes = [], []

    def grow(tree: int, own: int, levels: int) -> None:
        is_leaf = levels == 0 or RANDOM.random() < 0.2
        mode = "LEAF" if is_leaf else f"BRANCH_{RANDOM.choice(MODES)}"
        children = (0, 0) if is_leaf else (2 * own + 1, 2 * own + 2)
        nodes.append((tree, own, mode, *children))
        if is_leaf:
            for target in set(RANDOM.integers(0, targets, 2).tolist()):
                votes.append((tree, own, target, RANDOM.normal()))
        else:
            for child in children:
                grow(tree, child, levels - 1)

    for tree in range(trees):
        grow(tree, 0, depth)
    of_nodes = ("treeids", "nodeids", "modes", "truenodeids", "falsenodeids")
    of_votes = ("treeids", "nodeids", "ids", "weights")
    return {
        **{
            f"nodes_{key}": [one[at] for one in nodes]
            for at, key in enumerate(of_nodes)
        },
        **{
            f"{prefix}_{key}": [one[at] for one in votes]
            for at, key in enumerate(of_votes)
        },
        "nodes_featureids": integers(0, 4, len(nodes)),
        "nodes_values": RANDOM.choice(EDGES, len(nodes)).tolist(),
        "nodes_missing_value_tracks_true": integers(0, 2, len(nodes)),
    }


def regressor(
    output: str, trees: int, depth: int, targets: int, **more: Any
) -> NodeProto:
    forest = forest_by_ids("target", trees, depth, targets)
    return node(
        "TreeEnsembleRegressor", "x", output, n_targets=targets, **forest, **more
    )


for kind in ("float32", "float64"):
    case(
        f"trees_of_{kind}",
        [
            # Large enough to take several passes.
            regressor("a", 120, 11, 1, base_values=[0.5]),
            regressor(
                "b", 11, 4, 3, aggregate_function="AVERAGE", post_transform="SOFTMAX"
            ),
            regressor("c", 3, 3, 7, aggregate_function="MIN"),
            regressor(
                "d", 9, 0, 2, aggregate_function="MAX", post_transform="LOGISTIC"
            ),
            regressor("e", 2, 3, 9, post_transform="SOFTMAX_ZERO"),
        ],
        rows_of([*EDGES, np.nan, 1 + 2**-40], kind),
    )


def forest_by_positions(kind: str, trees: int, size: int) -> dict[str, Any]:
    """Each tree is a heap of `size` branches, half of which test for sets."""
    count = trees * size
    modes = np.where(RANDOM.random(count) < 0.5, 6, integers(0, 6, count))
    sets = [
        [*RANDOM.choice(MEMBERS, RANDOM.integers(1, 6), replace=False), np.nan]
        for _ in range(np.sum(modes == 6))
    ]
    tree, within = np.divmod(np.arange(count), size)
    forest = {
        "tree_roots": np.arange(trees) * size,
        "nodes_modes": numpy_helper.from_array(modes.astype("uint8")),
        "nodes_featureids": integers(0, 4, count),
        "nodes_splits": numpy_helper.from_array(
            RANDOM.choice(EDGES, count).astype(kind)
        ),
        "nodes_missing_value_tracks_true": integers(0, 2, count),
        "membership_values": numpy_helper.from_array(np.concatenate(sets).astype(kind)),
        "leaf_targetids": integers(0, 3, count + trees),
        "leaf_weights": numpy_helper.from_array(floats(count + trees).astype(kind)),
    }
    for side, child in (("true", 2 * within + 1), ("false", 2 * within + 2)):
        is_leaf = child >= size
        leaf = tree * (size + 1) + child - size
        forest[f"nodes_{side}leafs"] = is_leaf.astype(int)
        forest[f"nodes_{side}nodeids"] = np.where(is_leaf, leaf, tree * size + child)
    return forest


for kind in ("float32", "float64"):
    forest = forest_by_positions(kind, 10, 12)
    ensemble = node("TreeEnsemble", "x", "y", n_targets=3, **forest)
    case(
        f"sets_of_{kind}",
        [ensemble],
        rows_of([*MEMBERS, -1, 4, 41, np.nan], kind),
        opset=5,
    )

ROWS = [{"x": floats(n, 3), "whole": integers(-2, 4, n, 3)} for n in (20, 1)]
ROWS[0]["x"][0] = 0
case(
    "features",
    [
        node("Binarizer", "x", "a", threshold=0.25),
        node("Normalizer", "x", "b", norm="MAX"),
        node("Normalizer", "whole", "c", norm="L1"),
        node("Scaler", "whole", "d", offset=[1.5], scale=[2.0]),
        node(
            "Imputer",
            "whole",
            "e",
            imputed_value_int64s=[7, 8, 9],
            replaced_value_int64=-1,
        ),
        node("Imputer", "x", "f", imputed_value_floats=[4.0], replaced_value_float=0.0),
        node("FeatureVectorizer", "x a", "g", inputdimensions=[2, 5]),
        node("OneHotEncoder", "x", "h", cats_int64s=[1, -1, 0]),
        node("OneHotEncoder", "whole", "i", cats_int64s=[3, 2, 1, 0, -1, -2], zeros=0),
    ],
    ROWS,
)
case(
    "linear",
    [
        node(
            "LinearClassifier",
            "whole",
            "a b",
            coefficients=floats(3),
            intercepts=[0.1],
            classlabels_ints=[5, 9],
        ),
        node(
            "LinearRegressor",
            "x",
            "c",
            coefficients=floats(6) / 20,
            intercepts=[0.4, 0.6],
            targets=2,
            post_transform="PROBIT",
        ),
        node(
            "SVMRegressor",
            "x",
            "d",
            coefficients=floats(3),
            rho=[0.2],
            n_supports=0,
            one_class=1,
            kernel_params=[0.0] * 3,
        ),
        node(
            "SVMClassifier",
            "x",
            "e f",
            coefficients=floats(9),
            rho=[0.2],
            classlabels_ints=[4, 2, 0],
            kernel_params=[0.0] * 3,
        ),
    ],
    ROWS,
)
case(
    "mappings",
    [
        node(
            "CategoryMapper",
            "whole",
            "a",
            cats_int64s=[3, -1],
            cats_strings=["three", "é"],
        ),
        node(
            "CategoryMapper",
            "a",
            "b",
            cats_int64s=[8],
            cats_strings=["é"],
            default_int64=2,
        ),
        node(
            "LabelEncoder",
            "x",
            "c",
            keys_floats=[2.5, np.nan, 0.0, -1.0, 7.0],
            values_int64s=[1, 2, 3, 4, 5],
        ),
        node(
            "LabelEncoder",
            "whole",
            "d",
            keys_int64s=[1, 0],
            values_floats=[0.5, 1.5],
            default_float=9.0,
        ),
        node(
            "LabelEncoder",
            "a",
            "e",
            keys_strings=["three"],
            values_strings=["3"],
            default_string="?",
        ),
        node("ArrayFeatureExtractor", "a columns", "f"),
    ],
    [
        {
            "whole": integers(-2, 4, 9, 3),
            "x": f32([7, -1, np.nan, 0, 2.5, 8, -3, 1]),
            "columns": np.array([2, 0]),
        }
    ],
    opset=4,
)
