"""TFLite_Detection_PostProcess: decodes boxes from their anchors, and keeps the best that do not overlap."""

from typing import Any

from flatbuffers import flexbuffers

from boardrun.formats.tflite.repairs.quantization import as_float
from boardrun.formats.tflite.rewriter import TfliteNode
from boardrun.kernels.mlir.kernel import KernelWriter
from boardrun.kernels.mlir.numbers import Number, Scalar, equal, where
from boardrun.kernels.mlir.suppression import DROPPED, choose_boxes, overlap
from boardrun.rewriting.repairs import RefusedError


def postprocess(node: TfliteNode) -> None:
    """The rows past the number of detections are zero."""
    options = {"detections_per_class": 100, "use_regular_nms": False} | flexbuffers.Loads(node.operator.options)
    most = int(options["max_detections"])
    classes = int(options["num_classes"])
    if options["max_classes_per_detection"] != 1:
        raise RefusedError(f"it has max_classes_per_detection={options['max_classes_per_detection']}; export it with 1")
    for tensor, shape in zip(node.operator.outputs, [(1, most, 4), (1, most), (1, most), (1,)], strict=True):
        tensor.shape = shape  # files leave it out
        tensor.signature = ()

    def write(kernel: KernelWriter, encodings: Any, predictions: Any, anchors: Any) -> list[Any]:
        def score(box: Scalar, class_: Scalar) -> Scalar:
            value = predictions[0, box, class_ + (predictions.shape[2] - classes)]  # past the background's
            return where(value >= options["nms_score_threshold"], value, DROPPED)

        def overlaps(batch: Number, *pair: Number) -> Scalar:
            return overlap(*([side[box] for side in sides] for box in pair)) > options["nms_iou_threshold"]

        def row(at: Number, value: Any) -> Scalar:
            return where(boxes[at] < 0, 0, value(boxes[at].at_least(0)))

        count = anchors.shape[0]
        for tensor in encodings, predictions:
            kernel.require(
                equal(tensor.shape[0], 1) & equal(tensor.shape[1], count), "one image, with a box for each anchor"
            )
        sides = kernel.compute([count], lambda box: _decoded(encodings, anchors, box, options))
        if options["use_regular_nms"]:
            scores = kernel.compute([1, classes, count], lambda _, class_, box: score(box, class_))
            boxes, labels = _by_class(kernel, scores, min(most, int(options["detections_per_class"])), most, overlaps)
        else:
            scores = kernel.compute([1, count, classes], lambda _, box, class_: score(box, class_))
            boxes, labels = _by_best_class(kernel, scores, most, overlaps)
        return [
            kernel.compute([1, most, 4], lambda _, at, side: row(at, lambda box: _side(sides, side, box))),
            kernel.compute([1, most], lambda _, at: row(at, lambda box: labels[at].to("float32"))),
            kernel.compute([1, most], lambda _, at: row(at, lambda box: score(box, labels[at].to("index")))),
            kernel.total([1], most, lambda _, at: (boxes[at] >= 0).to("float32")),
        ]

    node.kernel(write, [as_float(node, tensor) for tensor in node.operator.inputs])


def _decoded(encodings: Any, anchors: Any, box: Number, options: dict[str, Any]) -> tuple[Number, ...]:
    y, x, height, width = (encodings[0, box, at] / options[f"{name}_scale"] for at, name in enumerate("yxhw"))
    centres = [y * anchors[box, 2] + anchors[box, 0], x * anchors[box, 3] + anchors[box, 1]]
    halves = [0.5 * size.apply("math.exp") * anchors[box, at] for at, size in ((2, height), (3, width))]
    return centres[0] - halves[0], centres[1] - halves[1], centres[0] + halves[0], centres[1] + halves[1]


def _side(sides: list[Any], side: Number, box: Number) -> Scalar:
    top, left, bottom, right = (each[box] for each in sides)
    return where(side < 2, where(side < 1, top, left), where(side < 3, bottom, right))


def _by_class(kernel: KernelWriter, scores: Any, each: int, most: int, overlaps: Any) -> Any:
    """Each class chooses its own boxes, and the best of all those are kept. Returns their boxes and classes."""

    def score(at: Number) -> Scalar:
        box = chosen[at % each, 0, at // each]
        return where(box < 0, DROPPED, scores[0, at // each, box.at_least(0)])

    def result(row: Number) -> tuple[Number, Number]:
        at = best[row, 0, 0].at_least(0)
        return where(best[row, 0, 0] < 0, -1, chosen[at % each, 0, at // each]), at // each

    chosen = choose_boxes(kernel, scores, each, overlaps)
    best = choose_boxes(kernel, kernel.compute([1, 1, scores.shape[1] * each], lambda _, __, at: score(at)), most, None)
    return kernel.compute([most], result)


def _by_best_class(kernel: KernelWriter, scores: Any, most: int, overlaps: Any) -> Any:
    """Each box takes part once, with its best class."""
    labels = choose_boxes(kernel, scores, 1, None)
    highest = kernel.compute([1, 1, scores.shape[1]], lambda _, __, box: scores[0, box, labels[0, 0, box].at_least(0)])
    chosen = choose_boxes(kernel, highest, most, overlaps)
    return kernel.compute(
        [most], lambda row: (chosen[row, 0, 0], labels[0, 0, chosen[row, 0, 0].at_least(0)].at_least(0))
    )
