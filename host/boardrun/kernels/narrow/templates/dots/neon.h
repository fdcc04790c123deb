// NEON without dot products. Each half of `weights` has two weights of each of the four columns.
#include <arm_neon.h>

// Returns the factors that those weights meet.
INLINE int8x16_t spread(const Factor *factors, int quad) {
#ifdef __aarch64__
  int16x8_t pairs = (int16x8_t)*(const Ints *)factors;
  if (quad == 0) return (int8x16_t)__builtin_shufflevector(pairs, pairs, 0, 0, 0, 0, 1, 1, 1, 1);
  if (quad == 1) return (int8x16_t)__builtin_shufflevector(pairs, pairs, 2, 2, 2, 2, 3, 3, 3, 3);
  if (quad == 2) return (int8x16_t)__builtin_shufflevector(pairs, pairs, 4, 4, 4, 4, 5, 5, 5, 5);
  return (int8x16_t)__builtin_shufflevector(pairs, pairs, 6, 6, 6, 6, 7, 7, 7, 7);
#else
  const int16_t *pairs = (const int16_t *)factors + 2 * quad;
  return vcombine_s8((int8x8_t)vdup_n_s16(pairs[0]), (int8x8_t)vdup_n_s16(pairs[1]));
#endif
}

// These multiply the low or the high halves. On AArch64, the compiler would first move the halves to other registers.
#ifdef __aarch64__
#define MULTIPLY(instruction, bytes, use, result) \
  __asm__(instruction " %0.8h, %1." bytes ", %2." bytes : use(result) : "w"(weights), "w"(both))
#define SET_TO_LOW(products) MULTIPLY("smull", "8b", "=w", products)
#define SET_TO_HIGH(products) MULTIPLY("smull2", "16b", "=w", products)
#define ADD_LOW(products) MULTIPLY("smlal", "8b", "+w", products)
#define ADD_HIGH(products) MULTIPLY("smlal2", "16b", "+w", products)
#else
#define HALVES(half) half((int8x16_t)weights), half(both)
#define SET_TO_LOW(products) products = vmull_s8(HALVES(vget_low_s8))
#define SET_TO_HIGH(products) products = vmull_s8(HALVES(vget_high_s8))
#define ADD_LOW(products) products = vmlal_s8(products, HALVES(vget_low_s8))
#define ADD_HIGH(products) products = vmlal_s8(products, HALVES(vget_high_s8))
#endif

INLINE Ints add_short_sums(Ints sums, Ints short_sums) {
  return (Ints)vpadalq_s16((int32x4_t)sums, (int16x8_t)short_sums);
}

INLINE Ints add_products(Ints sums, Words weights, const Factor *factors, int quad, int pairs_fit) {
  int8x16_t both = spread(factors, quad);
  int16x8_t products;
  SET_TO_LOW(products);
  if (pairs_fit) {
    ADD_HIGH(products);
  } else {
    sums = add_short_sums(sums, (Ints)products);
    SET_TO_HIGH(products);
  }
  return add_short_sums(sums, (Ints)products);
}

// Does the same with two sums of 16 bits in each lane, which the caller knows not to overflow.
INLINE Ints add_short_products(Ints short_sums, Words weights, const Factor *factors, int quad) {
  int8x16_t both = spread(factors, quad);
  int16x8_t products = (int16x8_t)short_sums;
  ADD_LOW(products);
  ADD_HIGH(products);
  return (Ints)products;
}
