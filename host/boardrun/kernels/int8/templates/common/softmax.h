// The division of a softmax, in LiteRT's fixed point. A fraction has 31 bits after its point.

INLINE int32_t fraction_product(int32_t first, int32_t second) {
  return (int32_t)(((int64_t)first * second + (1 << 30)) >> 31);
}

// Returns the fraction 1 / (1 + excess), by Newton's method. The guess has 29 bits after its point.
SHARED int32_t reciprocal(int32_t excess) {
  int32_t half_divisor = (int32_t)(((uint32_t)excess + 0x80000000u) >> 1);
  int32_t guess = 1515870810 + fraction_product(half_divisor, -1010580540);  // 48/17 - 32/17 * half_divisor
  for (int round = 0; round < 3; round++) {
    int32_t error = (1 << 29) - fraction_product(half_divisor, guess);
    guess += fraction_product(guess, error) * 4;
  }
  return guess >= 1 << 30 ? INT32_MAX : guess * 2;
}
