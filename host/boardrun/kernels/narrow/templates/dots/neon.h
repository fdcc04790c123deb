// NEON without dot products. Each half of `weights` has two weights of each of the four columns.
#include <arm_neon.h>

INLINE Ints add_products(Ints sums, Words weights, const Factor *factors, int quad, int pairs_fit) {
  const int16_t *pairs = (const int16_t *)factors + 2 * quad;
  int8x8_t first_weights = vget_low_s8((int8x16_t)weights);
  int8x8_t second_weights = vget_high_s8((int8x16_t)weights);
  int8x8_t first_factors = (int8x8_t)vdup_n_s16(pairs[0]);
  int8x8_t second_factors = vget_high_s8((int8x16_t)vdupq_n_s16(pairs[1]));
  int16x8_t products = vmull_s8(first_weights, first_factors);
  if (pairs_fit) return (Ints)vpadalq_s16((int32x4_t)sums, vmlal_s8(products, second_weights, second_factors));
  return (Ints)vpadalq_s16(vpadalq_s16((int32x4_t)sums, products), vmull_s8(second_weights, second_factors));
}
