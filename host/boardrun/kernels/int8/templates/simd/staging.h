// Copies inputs into scratch memory, in the form that `dot` takes. Each of these may write up to a vector of inputs
// past its end, but reads no byte too many.

INLINE void stage(Staged *to, const int8_t *from, int count) {
  if (count >= VECTOR_BYTES) {
    _Pragma("clang loop unroll_count(4)") for (long at = 0; at <= count - VECTOR_BYTES; at += VECTOR_BYTES) {
      store_staged(to + at, load_bytes(from + at, VECTOR_BYTES));
    }
    if (count % VECTOR_BYTES) {
      store_staged(to + count - VECTOR_BYTES, load_bytes(from + count - VECTOR_BYTES, VECTOR_BYTES));
    }
  } else if (__builtin_constant_p(count)) {
    store_staged(to, load_bytes(from, count));
  } else {
    for (int at = 0; at < count; at++) {
      to[at] = staged(from[at]);
    }
  }
}

INLINE void stage_padding(Staged *to, int8_t zero_point, int count) {
  _Pragma("clang loop unroll_count(4)") for (long at = 0; at < count; at += VECTOR_BYTES) {
    store_staged(to + at, bytes_of(zero_point));
  }
}

INLINE int32_t sum_staged(const Staged *inputs, int count) {
  int32_t sum = 0;
  _Pragma("clang loop vectorize(enable)") for (int at = 0; at < count; at++) {
    sum += inputs[at];
  }
  return sum;
}

// Loads an input for each of `count` output channels of a depthwise layer, from its channel `first` on.
INLINE Bytes load_repeated(const int8_t *from, int first, int count, int multiplier) {
  int8_t bytes[VECTOR_BYTES] = {0};
  for (int at = 0; at < count; at++) {
    bytes[at] = from[(unsigned)(first % multiplier + at) / multiplier];
  }
  return load_bytes(bytes, VECTOR_BYTES);
}

// Fills whole vectors of a depthwise layer's operands, and nothing past them.
INLINE void pad_operands(int32_t *to, int8_t zero_point, int words) {
  union {
    Staged inputs[LANE_DEPTH];
    int32_t word;
  } lane;
  UNROLLED for (int at = 0; at < LANE_DEPTH; at++) { lane.inputs[at] = staged(zero_point); }
  _Pragma("clang loop unroll_count(4)") for (long at = 0; at < words; at += LANES) {
    *(WordsAnywhere *)(to + at) = words_of(lane.word);
  }
}
