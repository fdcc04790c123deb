// The wide way to requantize, with the arguments of wide_scaling.h, for a vector of sums.
// A big core has doubles, in which the definition itself multiplies.

typedef int64_t LaneLongs __attribute__((vector_size(2 * VECTOR_BYTES)));
typedef double LaneDoubles __attribute__((vector_size(2 * VECTOR_BYTES)));

// These are macros, since a function may not take or return a type that is wider than a register.
#define AS_LONGS(words) __builtin_convertvector(words, LaneLongs)
#define AS_DOUBLES(words) __builtin_convertvector(words, LaneDoubles)

// A large factor could take a product out of a word. A sum that this changes saturates its output in any case.
INLINE Words limit_sums(Words sums, Words has_large_factor) {
  Words limits = (has_large_factor & FAR_OUTSIDE) | (~has_large_factor & INT32_MAX);
  return __builtin_elementwise_min(__builtin_elementwise_max(sums, ~limits), limits);
}

INLINE Words scale_vector_twice(Words sums, Words multipliers, Words exponents) {
  Words grows = exponents > 0;
  sums = limit_sums(sums, grows) << (exponents & grows);
  Words products = __builtin_convertvector((AS_LONGS(sums) * AS_LONGS(multipliers) + (1 << 30)) >> 31, Words);

  // A comparison gives -1 where it holds.
  Words shifts = -exponents & ~grows;
  Words masks = INT32_MAX >> (31 - shifts);
  Words thresholds = (masks >> 1) - (products < 0);
  return (products >> shifts) - ((products & masks) > thresholds);
}

INLINE Words scale_vector_once(Words sums, Words uppers, Words lowers, Words shifts, int evens_ties) {
#pragma clang fp contract(off)
  enum { MOST_SHIFT = 1000, EXPONENT_BIAS = 1023 };
  LaneLongs exponents = AS_LONGS(EXPONENT_BIAS - __builtin_elementwise_min(shifts, words_of(MOST_SHIFT)));
  LaneDoubles factors = (AS_DOUBLES(uppers) + AS_DOUBLES(lowers) * 0x1p-31) * (LaneDoubles)(exponents << 52);
  LaneDoubles products = AS_DOUBLES(limit_sums(sums, shifts < 32)) * factors;
  if (evens_ties) {  // a double of this size has no fraction, so adding it rounds, and leaves the result in the low bits
    return __builtin_convertvector((LaneLongs)(products + 0x1.8p52), Words);
  }
  LaneDoubles nearly_halves = __builtin_elementwise_copysign((LaneDoubles){0} + 0x1.fffffffffffffp-2, products);
  return __builtin_convertvector(products + nearly_halves, Words);
}

INLINE Words scale_vector_away(Words sums, Words uppers, Words lowers, Words shifts) {
  return scale_vector_once(sums, uppers, lowers, shifts, 0);
}

INLINE Words scale_vector_even(Words sums, Words uppers, Words lowers, Words shifts) {
  return scale_vector_once(sums, uppers, lowers, shifts, 1);
}
