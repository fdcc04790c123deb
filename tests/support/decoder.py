"""A decoder of one attention layer with seeded weights, whose inputs are those of a transformers export."""

import numpy as np
import onnx
import onnx.parser

VOCABULARY = 16
# Two heads of queries share one of keys. Both Expands make their shapes from the same first sizes, as in a Llama.
GRAPH = """(int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids,
    float[batch, 1, past, SIZE] keys, float[batch, 1, past, SIZE] values)
    => (float[batch, new, 16] logits, float[batch, 1, longer, SIZE] all_keys, float[batch, 1, longer, SIZE] all_values)
    <int64[1] one = {1}, int64[1] two = {2}, int64[1] size = {SIZE}, int64[2] heads = {1, 2}, float hidden = {-1e4},
    float seen = {0}> {
  word = Gather(words, input_ids)
  place = Gather(places, position_ids)
  token = Add(word, place)
  x = Unsqueeze(token, one)
  key = MatMul(x, to_keys)
  all_keys = Concat<axis = 2>(keys, key)
  all_values = Concat<axis = 2>(values, x)
  new_tokens = Shape<start = 1>(input_ids)
  past_keys = Shape<start = 2, end = 3>(keys)
  past_values = Shape<start = 2, end = 3>(values)
  key_count = Add(past_keys, new_tokens)
  value_count = Add(past_values, new_tokens)
  key_shape = Concat<axis = 0>(one, two, key_count, size)
  value_shape = Concat<axis = 0>(one, two, value_count, size)
  shared_keys = Expand(all_keys, key_shape)
  shared_values = Expand(all_values, value_shape)
  queries = Mul(x, to_queries)
  columns = Transpose<perm = [0, 1, 3, 2]>(shared_keys)
  scores = MatMul(queries, columns)
  is_seen = Cast<to = 9>(attention_mask)
  row = Where(is_seen, seen, hidden)
  mask = Unsqueeze(row, heads)
  masked = Add(scores, mask)
  shares = Softmax(masked)
  mixed = MatMul(shares, shared_values)
  merged = ReduceSum<keepdims = 0>(mixed, one)
  logits = MatMul(merged, to_logits)
}"""


def write_decoder(path, head_size=8):
    """The size of a head has its number as its name in the inputs, as PyTorch writes it."""
    graph = GRAPH.replace("past, SIZE]", f'past, "{head_size}"]').replace("SIZE", str(head_size))
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> main {graph}')
    model.producer_name = "pytorch"
    random = np.random.default_rng(0)
    shapes = {
        "words": (VOCABULARY, head_size),
        "places": (256, head_size),
        "to_keys": (head_size, head_size),
        "to_queries": (2, 1, head_size),
        "to_logits": (head_size, VOCABULARY),
    }
    for name, shape in shapes.items():
        weights = random.normal(0, head_size**-0.25, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path
