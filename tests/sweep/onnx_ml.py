"""The operators of ai.onnx.ml."""

import numpy as np

from sweep.drawing import family
from sweep.onnx_models import FAMILIES

TRANSFORMS = (None, "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
FEATURES = 5


def ml_family(operator, types, count):
    return family(FAMILIES, f"ai.onnx.ml.{operator}", types, count)


def floats(g, count, scale=1.0):
    return g.weights(count, scale, dtype="float32").tolist()


def samples(g, *, may_be_vector=True):
    shape = g.pick((7, FEATURES), (1, FEATURES), (19, FEATURES), (FEATURES,) if may_be_vector else (2, FEATURES))
    return g.values(shape, g.type, 1 if "float" in g.type else -3)


def table(g, values=None):
    """The number of features may be dynamic too."""
    return g.given(samples(g) if values is None else values, g.pick([], [-1]))


def scoring(g):
    """Returns a transform, and the scale and the offset of scores that suit it. PROBIT takes a share, and is steep."""
    transform = g.pick(*TRANSFORMS)
    g.slack = 1e-3 if transform == "PROBIT" else 0
    return (transform, 0.01, 0.25) if transform == "PROBIT" else (transform, 1, 0)


@ml_family("Scaler", "float32 float64 int32 int64", 3)
def scaler(g):
    count = g.pick(FEATURES, FEATURES, 1)
    return g(table(g), offset=floats(g, count), scale=floats(g, count))


@ml_family("Normalizer", "float32 float64 int64", 4)
def normalizer(g):
    values = samples(g)
    if values.ndim == 2 and len(values) > 2:
        values[1] = 0
        values[2] = -np.abs(values[2]) - 1
    return g(table(g, values), norm=g.pick("MAX", "L1", "L2"))


@ml_family("Binarizer", "float32", 3)
def binarizer(g):
    return g(table(g), threshold=g.pick(None, 0.5))


@ml_family("Imputer", "float32 int64", 4)
def imputer(g):
    values = samples(g)
    count = g.pick(FEATURES, 1)
    if g.type == "int64":
        return g(table(g, values), imputed_value_int64s=list(range(70, 70 + count)), replaced_value_int64=g.pick(0, -1))
    values.flat[::3] = np.nan
    values.flat[::4] = 0
    return g(table(g, values), imputed_value_floats=floats(g, count), replaced_value_float=g.pick(np.nan, 0.0))


@ml_family("ArrayFeatureExtractor", "float32 int64", 4)
def extractor(g):
    values = g.values(g.pick((FEATURES,), (3, FEATURES), (2, 3, FEATURES)), g.type)
    return g(table(g, values), g.either(g.indices(g.pick((), (3,), (2, 2)), FEATURES, False)))


@ml_family("FeatureVectorizer", "float32 int64", 3)
def vectorizer(g):
    widths = g.pick([3, 2], [2, 4])
    return g(*(table(g, g.values((7, width), g.type, -9)) for width in (3, 2)), inputdimensions=widths)


@ml_family("OneHotEncoder", "float32 int64", 3)
def one_hot(g):
    values = g.values(g.pick((7,), (3, 2)), "int64", -3).astype(g.type)
    if g.flag():
        return g(g.given(values), cats_int64s=[3, -3, 0, 1, 2, -1, -2], zeros=0)
    return g(g.given(values), cats_int64s=[2, -1, 0])


@ml_family("LabelEncoder", "float32 int64", 3)
def label_encoder(g):
    values = g.values((3, 7), "int64", -3).astype(g.type)
    keys = {"keys_int64s": [2, -1, 0]} if g.type == "int64" else {"keys_floats": [2.0, -1.0, 0.0]}
    found = g.pick({"values_int64s": [5, 2**40, -7]}, {"values_floats": floats(g, 3), "default_float": 0.25})
    return g(g.given(values), **keys, **found)


@ml_family("LinearRegressor", "float32", 10)
def linear_regressor(g):
    transform, scale, offset = scoring(g)
    targets = g.pick(1, 3, 2)
    intercepts = [offset + each for each in floats(g, targets, scale)] if offset or g.pick(1, 1, 0) else None
    weights = floats(g, targets * FEATURES, scale)
    return g(table(g), coefficients=weights, intercepts=intercepts, targets=targets, post_transform=transform)


@ml_family("LinearClassifier", "float32", 20)
@ml_family("LinearClassifier", "float64 int64", 3)
def linear_classifier(g):
    transform, scale, offset = scoring(g)
    rows, labels = g.pick((1, [4, 9]), (2, [1, -1]), (3, [7, 2**40, 3]), (11, list(range(11))))
    weights = np.reshape(floats(g, rows * FEATURES, scale), (rows, FEATURES))
    intercepts = np.add(floats(g, rows, scale), offset)
    if transform == "SOFTMAX_ZERO" and rows > 1:
        weights[1] = intercepts[1] = 0
    parameters = {"coefficients": weights.reshape(-1).tolist(), "intercepts": intercepts.tolist()}
    return g(table(g), **parameters, classlabels_ints=labels, post_transform=transform, outputs=2)


def support_vectors(g, count):
    kernel = g.pick("LINEAR", "RBF", "POLY", "SIGMOID")
    return {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(g, count * FEATURES)}


@ml_family("SVMRegressor", "float32", 8)
def support_vector_regressor(g):
    count = g.pick(7, 7, 7, 0)
    vectors = support_vectors(g, count) if count else {"kernel_params": [0.0, 0.0, 0.0]}
    options = {"n_supports": count, "one_class": g.pick(None, None, 1), "rho": [0.3]}
    return g(table(g), coefficients=floats(g, count or FEATURES), **vectors, **options)


@ml_family("SVMClassifier", "float32", 12)
def support_vector_classifier(g):
    counts = g.pick([3, 4], [2, 1, 4], [2, 3, 1, 2], None)
    options = {"post_transform": g.pick(None, None, "LOGISTIC", "SOFTMAX"), "outputs": 2}
    if not counts:
        options |= {"kernel_params": [0.0, 0.0, 0.0], "classlabels_ints": [5, 1, 8]}
        return g(table(g), coefficients=floats(g, 3 * FEATURES), rho=[0.3], **options)
    classes = len(counts)
    options |= support_vectors(g, sum(counts))
    options["coefficients"] = floats(g, (classes - 1) * sum(counts))
    options["rho"] = floats(g, classes * (classes - 1) // 2)
    return g(table(g), vectors_per_class=counts, classlabels_ints=[5, 1, 8, 2][:classes], **options)


def forest(g, prefix, columns, *, are_votes=False):
    """Returns the attributes of some uneven trees. Thresholds are halves, which some samples equal."""
    modes = g.pick(["LEQ"], ["LT"], ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
    nodes = []
    weights = []
    for tree in range(6):
        inner = int(g.random.integers(0, 9))
        for at in range(2 * inner + 1):
            if at < inner:
                test = f"BRANCH_{g.random.choice(modes)}", g.random.integers(FEATURES), g.random.integers(-2, 3) / 2
                nodes.append((tree, at, *test, 2 * at + 1, 2 * at + 2, g.random.integers(2)))
                continue
            nodes.append((tree, at, "LEAF", 0, 0.0, 0, 0, 0))
            for column in range(columns):
                weights.append((tree, at, column, g.random.integers(2) / 6 if are_votes else g.random.normal()))
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in names.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return {name: np.array(values).tolist() for name, values in zip(names, lists, strict=True)}


def with_gaps(g):
    values = samples(g, may_be_vector=False)
    if "float" in g.type:
        values.flat[::7] = np.nan
    return table(g, values)


@ml_family("TreeEnsembleRegressor", "float32", 6)
def tree_regressor(g):
    targets = g.pick(1, 3)
    options = {"aggregate_function": g.pick(None, "AVERAGE"), "base_values": g.pick(None, floats(g, targets))}
    options["post_transform"] = g.pick(None, None, "LOGISTIC")
    return g(with_gaps(g), n_targets=targets, **forest(g, "target", targets), **options)


@ml_family("TreeEnsembleClassifier", "float32 int64", 6)
def tree_classifier(g):
    labels, columns = g.pick(([0, 1], 1), ([7, 3], 1), ([4, 2, 9], 3))
    are_votes = g.flag()
    options = forest(g, "class", columns, are_votes=are_votes)
    if not are_votes:
        options["base_values"] = g.pick(None, floats(g, columns), floats(g, columns))
        options["post_transform"] = g.pick(None, "LOGISTIC", "SOFTMAX" if columns > 1 else "LOGISTIC")
    return g(with_gaps(g), classlabels_int64s=labels, **options, outputs=2)
