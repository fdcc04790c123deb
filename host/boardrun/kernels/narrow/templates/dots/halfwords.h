// x86 without VNNI. Its product of bytes saturates, so this one takes halfwords.
typedef int16_t Halfwords __attribute__((vector_size(4 * LANES)));
typedef uint16_t UnsignedHalfwords __attribute__((vector_size(4 * LANES)));

INLINE Ints pair_products(Words weights, Ints factors) {
#if LANES == 16
  return (Ints)__builtin_ia32_pmaddwd512((Halfwords)weights, (Halfwords)factors);
#elif LANES == 8
  return (Ints)__builtin_ia32_pmaddwd256((Halfwords)weights, (Halfwords)factors);
#else
  return (Ints)__builtin_ia32_pmaddwd128((Halfwords)weights, (Halfwords)factors);
#endif
}

INLINE Ints add_products(Ints sums, Words weights, const Factor *factors, int quad, int pairs_fit) {
  const int32_t *pairs = (const int32_t *)factors + 2 * quad;
  sums += pair_products(weights & 0x00ff00ff, pairs[0]);
  sums += pair_products((Words)((UnsignedHalfwords)weights >> 8), pairs[1]);
  __asm__("" : "+v"(sums));  // or the compiler would put off the additions until it ran out of registers
  return sums;
}
