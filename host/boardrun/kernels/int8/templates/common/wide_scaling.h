// The wide way to requantize, for factors and sums that the quick way cannot take. Each function returns the rounded
// product, or at least a number that is as far outside the range of int8.

enum { FAR_OUTSIDE = 1024 };

INLINE int32_t with_sign_of(int32_t sum, uint32_t size) {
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

// Rounds to the 53 bits of a double, with ties to even. The top bit of `product` is bit 61 or bit 62.
INLINE uint64_t as_double_would(uint64_t product) {
  uint32_t unit = product >> 62 ? 1024 : 512;
  uint32_t is_odd = (product & unit) != 0;
  return (product + unit / 2 - 1 + is_odd) & -(uint64_t)unit;
}

// The factor is (upper + lower * 2^-31) * 2^-shift, and `upper` has 31 bits unless the factor is 0.
// The definition multiplies in doubles, which can make a tie of a product that is not quite one. So does this.
INLINE int32_t scale_once(int32_t sum, uint32_t upper, uint32_t lower, int32_t shift, int evens_ties) {
  uint32_t size = sum < 0 ? -(uint32_t)sum : (uint32_t)sum;
  _Pragma("clang loop unroll(full)") for (int bits = 16; bits; bits /= 2) {
    if (size >> (32 - bits) == 0) {
      size <<= bits;
      shift += bits;
      PIN(size);  // which keeps the branch, since that is shorter than masks
    }
  }

  // Wherever bits are dropped, the lowest that is left says whether any of them was set.
  uint64_t tail = (uint64_t)size * lower;
  uint64_t product = (uint64_t)size * upper + (tail >> 31);
  product = as_double_would(product | ((tail & INT32_MAX) != 0));
  uint32_t top = (uint32_t)(product >> 32) | ((uint32_t)product != 0);
  shift -= 32;
  if (shift > 32) {
    return 0;
  }

  shift = larger(shift, 2);  // with so short a shift, any product but 0 is far outside
  uint32_t halves = top >> (shift - 1);
  int is_tie_above_even = halves % 4 == 1 && halves << (shift - 1) == top;
  return with_sign_of(sum, (halves + !(evens_ties && is_tie_above_even)) >> 1);
}

SHARED int32_t scale_away(int32_t sum, uint32_t upper, uint32_t lower, int32_t shift) {
  return scale_once(sum, upper, lower, shift, 0);
}

SHARED int32_t scale_even(int32_t sum, uint32_t upper, uint32_t lower, int32_t shift) {
  return scale_once(sum, upper, lower, shift, 1);
}
