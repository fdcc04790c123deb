// The steps that differ between scalar cores.

#if defined(__thumb__) && !defined(__thumb2__)
#define IS_THUMB_1
#endif

INLINE int32_t load_byte(const int8_t *from) {
#ifdef IS_THUMB_1
  // Its signed load would need a register for the offset.
  uint32_t bits = *(const uint8_t *)from;
  PIN(bits);
  return (int8_t)bits;
#else
  return *from;
#endif
}

INLINE int32_t multiply_add(int32_t sum, int32_t input, int32_t weight) {
#ifdef IS_THUMB_1
  // The compiler would leave the upper registers unused.
  __asm__ volatile("add %0, %1" : "+h"(sum) : "l"(input * weight));
#else
  sum += input * weight;
  PIN(sum);
#endif
  return sum;
}

// Returns the upper word of a product, plus the addend.
INLINE int32_t multiply_high(int32_t sum, int32_t multiplier, int32_t addend) {
#if defined(__ARM_FEATURE_DSP)
  int32_t result;
  __asm__("smmla %0, %1, %2, %3" : "=r"(result) : "r"(sum), "r"(multiplier), "r"(addend));
  return result;
#elif defined(IS_THUMB_1)
  // Armv6-M has only the lower word of a product, so this multiplies halves. The multiplier is not negative.
  uint32_t lowest = (sum & 0xFFFF) * (uint32_t)(multiplier & 0xFFFF);
  int32_t middle = (sum >> 16) * (multiplier & 0xFFFF) + (int32_t)(lowest >> 16);
  uint32_t other_middle = (sum & 0xFFFF) * (uint32_t)(multiplier >> 16) + (middle & 0xFFFF);
  return (sum >> 16) * (multiplier >> 16) + (middle >> 16) + (int32_t)(other_middle >> 16) + addend;
#else
  return (int32_t)(((int64_t)sum * multiplier) >> 32) + addend;
#endif
}

#ifdef __ARM_FEATURE_DSP
// Only the DSP extension can round the product for nothing.
INLINE int32_t multiply_high_rounded(int32_t sum, int32_t multiplier, int32_t addend) {
  int32_t result;
  __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(sum), "r"(multiplier), "r"(addend));
  return result;
}
#endif

INLINE int32_t clamp(int32_t value, int32_t lowest, int32_t highest) {
#ifdef __ARM_FEATURE_SAT
  value = __builtin_arm_ssat(value, 8);
  value = lowest > INT8_MIN ? larger(value, lowest) : value;
  return highest < INT8_MAX ? smaller(value, highest) : value;
#else
  // Branches take fewer instructions than masks, and few outputs reach the top.
  if (__builtin_expect(value > highest, 0)) {
    value = highest;
    PIN(value);
  }
  if (value < lowest) {
    value = lowest;
    PIN(value);
  }
  return value;
#endif
}
