// The ends of a range around zero, as the bits of floats. Those compare as integers, and a NaN is beyond any number.
typedef struct {
  uint32_t lowest;
  int32_t highest;
} Range;

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000

INLINE float from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// Returns the group that starts at `at`, with zeros beyond the end of the row.
INLINE FloatGroup load_group(const float *row, int at, int depth, int is_whole) {
  if (is_whole || at + GROUP <= depth) return *(const FloatGroup *)(row + at);
  FloatGroup values = 0;
  if (at < depth) {
#pragma unroll
    for (int place = 0; place < GROUP; place++) values[place] = place < depth % GROUP ? row[at + place] : 0;
  }
  return values;
}

INLINE IntGroup magnitude_bits(FloatGroup values) { return (IntGroup)values & 0x7fffffff; }

INLINE Range joined(const Range *ranges, int count) {
  Range whole = {SIGN_BIT, 0};
  for (int at = 0; at < count; at++) {
    whole.lowest = __builtin_elementwise_max(whole.lowest, ranges[at].lowest);
    whole.highest = __builtin_elementwise_max(whole.highest, ranges[at].highest);
  }
  return whole;
}

INLINE Range range_of(const float *values, intptr_t count) {
  FloatGroup last = load_group(values + count / GROUP * GROUP, 0, count % GROUP, 0);
  WordGroup lowest = __builtin_elementwise_max((WordGroup)last, (WordGroup)SIGN_BIT);
  IntGroup highest = __builtin_elementwise_max((IntGroup)last, (IntGroup)0);
  for (; count >= GROUP; count -= GROUP, values += GROUP) {
    lowest = __builtin_elementwise_max(lowest, *(const WordGroup *)values);
    highest = __builtin_elementwise_max(highest, *(const IntGroup *)values);
  }
  return (Range){__builtin_reduce_max(lowest), __builtin_reduce_max(highest)};
}

INLINE int32_t largest_bits(Range range) {
  return __builtin_elementwise_max((int32_t)(range.lowest - SIGN_BIT), range.highest);
}

// A sum with this has no bits left for a fraction, so it is rounded to even, and its low bits are the integer.
#define ROUNDER 0x1.8p23f
#define ROUNDER_BITS 0x4b400000

INLINE FloatGroup rounded(FloatGroup values) { return (values + ROUNDER) - ROUNDER; }
INLINE IntGroup nearest_integers(FloatGroup values) { return (IntGroup)(values + ROUNDER) - ROUNDER_BITS; }

typedef struct {
  float scale;
  int32_t zero_point;  // of signed bytes
  float inverse;       // of the scale
} Steps;

// Returns the 256 steps that cover a range. Their scale is a NaN if the range has no end.
INLINE Steps steps_over(Range range) {
  if (largest_bits(range) >= INFINITY_BITS) return (Steps){__builtin_nanf(""), 0};
  float lowest = from_bits(range.lowest);
  float highest = from_bits(range.highest);
  float scale = highest == lowest ? 1 : (highest - lowest) / 255;
  float below_zero = -lowest / scale;
  below_zero = below_zero < 255 ? below_zero : 255;
  return (Steps){scale, __builtin_bit_cast(int32_t, below_zero + ROUNDER) - ROUNDER_BITS - 128, 1 / scale};
}

INLINE IntGroup clamped_steps(FloatGroup scaled, Steps steps) {
  IntGroup found = nearest_integers(scaled) + steps.zero_point;
  return __builtin_elementwise_min(__builtin_elementwise_max(found, (IntGroup)-128), (IntGroup)127);
}

// Takes the bits of a row's largest magnitude. Outside these bounds, a scale or a sum could overflow or vanish.
INLINE int is_ordinary(int32_t largest) {
  return largest == 0 || (from_bits(largest) > 0x1p-60f && from_bits(largest) < 0x1p90f);
}

// Digits are as precise as a float only for the largest elements. This finds a row in which those are so far above the
// rest that over a quarter of its elements, apart from zeros, might keep fewer than 12 bits.
INLINE int is_too_uneven(const float *row, int depth, int32_t largest) {
  int32_t small = __builtin_bit_cast(int32_t, from_bits(largest) * 0x1p-12f);
  IntGroup balance = 0;
  for (int at = 0; at < depth; at += GROUP) {
    IntGroup bits = magnitude_bits(load_group(row, at, depth, depth % GROUP == 0));
    balance += (bits != 0) & (bits < small ? (IntGroup)3 : (IntGroup)-1);
  }
  return __builtin_reduce_add(balance) > 0;
}
