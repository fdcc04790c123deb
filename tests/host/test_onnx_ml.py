"""Classifiers as skl2onnx exports them."""

import numpy as np
import onnx
import onnx.parser
import pytest

from boardrun import InputError, ModelError

pytestmark = pytest.mark.slow


def written(folder, text):
    header = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 3]>'
    onnx.save(onnx.parser.parse_model(f"{header} net {text}"), folder / "net.onnx")
    return folder / "net.onnx"


def classifier(folder, label_type, labels):
    return written(
        folder,
        f"""(float[n,features] x) => ({label_type}[n] label, seq(map(int64, float)) scores) {{
          label, plain = ai.onnx.ml.LinearClassifier<
            coefficients = [1., 0., 0., 2.], intercepts = [0., 1.], {labels}>(x)
          maps = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(plain)
          scores = Identity(maps)
        }}""",
    )


def test_maps_of_scores_are_a_matrix_that_verifies(local_device, tmp_path):
    model = local_device.load(classifier(tmp_path, "int64", "classlabels_ints = [7, 3]"))
    samples = np.float32([[5, 1], [1, 5]])
    labels, scores = model.run(samples).outputs
    assert (labels.tolist(), scores.tolist()) == ([7, 3], [[5, 3], [1, 11]])
    assert model.verify(samples).passed
    with pytest.raises(ModelError, match="samples of 2 features"):
        model.run(np.ones((2, 1), "f4"))


@pytest.mark.long
def test_labels_that_are_strings_are_refused_with_the_remedy(local_device, tmp_path):
    with pytest.raises(ModelError, match=r"its labels are strings.*LabelEncoder"):
        local_device.load(classifier(tmp_path, "string", 'classlabels_strings = ["cat", "dog"]'))


@pytest.mark.long
def test_an_unknown_category_fails_the_call_where_the_model_says_so(local_device, tmp_path):
    text = "(int64[2] x) => (float[2,2] y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [4, 2], zeros = 0>(x) }"
    model = local_device.load(written(tmp_path, text), verify=False)
    assert model.run(np.array([2, 4])).outputs[0].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match="only the categories that it was trained on"):
        model.run(np.array([2, 3]))
