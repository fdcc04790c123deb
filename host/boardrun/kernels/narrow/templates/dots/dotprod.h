// AArch64 with dot products of signed bytes. A register holds the whole group.
INLINE Ints add_products(Ints sums, Words weights, const Factor *factors, int quad, int pairs_fit) {
  Ints group = *(const Ints *)factors;
  __asm__("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums) : "w"(weights), "w"(group), "i"(quad));
  return sums;
}
