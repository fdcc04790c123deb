// The wide way to requantize, for factors and sums that the quick way cannot take. Each function returns the rounded
// product, or at least a number that is as far outside the range of int8.

enum { FAR_OUTSIDE = 1024 };

INLINE int32_t with_sign_of(int32_t sum, uint64_t size) {
  int32_t steps = size > FAR_OUTSIDE ? FAR_OUTSIDE : (int32_t)size;
  return sum < 0 ? -steps : steps;
}

// The factor is multiplier * 2^(exponent - 31).
SHARED int32_t scale_twice(int32_t sum, int32_t multiplier, int32_t exponent) {
  int32_t shift = larger(-exponent, 0);
  if (exponent > 0) {
    sum = smaller(larger(sum, -FAR_OUTSIDE), FAR_OUTSIDE) * (1 << exponent);
  }
  int32_t product = (int32_t)(((int64_t)sum * multiplier + (1 << 30)) >> 31);
  uint32_t size = product < 0 ? -(uint32_t)product : (uint32_t)product;
  uint32_t half = (1u << shift) >> 1;
  return with_sign_of(sum, (size + half) >> shift);
}

// Returns the size of sum * (upper + lower * 2^-31).
INLINE uint64_t wide_product(int32_t sum, uint32_t upper, uint32_t lower) {
  uint64_t size = sum < 0 ? -(uint32_t)sum : (uint32_t)sum;
  return size * upper + ((size * lower + (1u << 30)) >> 31);
}

// In these two, the factor is (upper + lower * 2^-31) * 2^-shift.
SHARED int32_t scale_away(int32_t sum, uint32_t upper, uint32_t lower, int32_t shift) {
  uint64_t halves = wide_product(sum, upper, lower) >> (shift - 1);
  return with_sign_of(sum, (halves + 1) >> 1);
}

SHARED int32_t scale_even(int32_t sum, uint32_t upper, uint32_t lower, int32_t shift) {
  uint64_t product = wide_product(sum, upper, lower);
  uint64_t halves = product >> (shift - 1);
  int is_tie_above_even = halves % 4 == 1 && halves << (shift - 1) == product;
  return with_sign_of(sum, (halves + !is_tie_above_even) >> 1);
}
