// x86 with VNNI, which multiplies unsigned weights by signed factors.
INLINE Ints add_products(Ints sums, Words weights, const Factor *factors, int quad, int pairs_fit) {
  Ints four = ((const int32_t *)factors)[quad];
#if LANES == 16
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(four));
#else
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(four));
#endif
  return sums;
}
