// Any other core, with or without vectors.
INLINE Ints add_products(Ints sums, Words weights, const Factor *factors, int quad, int pairs_fit) {
#pragma unroll
  for (int place = 0; place < 4; place++) {
    sums += (Ints)(weights >> 8 * place & 255) * (int32_t)factors[4 * quad + place];
  }
  return sums;
}
