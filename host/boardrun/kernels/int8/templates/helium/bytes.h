// Moves bytes, at any address. A vector of bytes needs no alignment, and a predicate keeps it from passing an end.

#include <arm_mve.h>

// Like PIN, for a vector.
#define PIN_VECTOR(value) __asm__ volatile("" : "+w"(value))

INLINE int32x4x2_t in_every_lane(int32_t value) { return (int32x4x2_t){ {vdupq_n_s32(value), vdupq_n_s32(value)} }; }

enum { LONGEST_UNROLLED_COPY = 128 };

// Each of these moves as many bytes as the vector has lanes, or only `count` if that is less.
INLINE int8x16_t load_16(const int8_t *from, int count) {
  return count >= 16 ? vldrbq_s8(from) : vldrbq_z_s8(from, vctp8q(count));
}

INLINE int16x8_t load_8(const int8_t *from, int count) {
  return count >= 8 ? vldrbq_s16(from) : vldrbq_z_s16(from, vctp16q(count));
}

INLINE int32x4_t load_4(const int8_t *from, int count) {
  return count >= 4 ? vldrbq_s32(from) : vldrbq_z_s32(from, vctp32q(count));
}

INLINE void store_16(int8_t *to, int8x16_t values, int count) {
  count >= 16 ? vstrbq_s8(to, values) : vstrbq_p_s8(to, values, vctp8q(count));
}

INLINE void store_8(int8_t *to, int16x8_t values, int count) {
  count >= 8 ? vstrbq_s16(to, values) : vstrbq_p_s16(to, values, vctp16q(count));
}

INLINE void store_4(int8_t *to, int32x4_t values, int count) {
  count >= 4 ? vstrbq_s32(to, values) : vstrbq_p_s32(to, values, vctp32q(count));
}

// WLSTP starts a loop whose last round is predicated by the core itself.
INLINE void copy_any(int8_t *to, const int8_t *from, int size) {
  int8x16_t bytes;
  __asm__ volatile(
      "wlstp.8 lr, %[size], 2f\n"
      "1: vldrb.8 %q[bytes], [%[from]], #16\n"
      "vstrb.8 %q[bytes], [%[to]], #16\n"
      "letp lr, 1b\n"
      "2:"
      : [to] "+&r"(to), [from] "+&r"(from), [bytes] "=w"(bytes)
      : [size] "r"(size)
      : "lr", "memory");
}

// Returns whether the compiler can tell that the size is a multiple.
INLINE int is_known_multiple(int size, int of) { return __builtin_constant_p(size & (of - 1)) && size % of == 0; }

INLINE void copy_in_rounds(int8_t *to, const int8_t *from, unsigned size, int round_bytes) {
  for (unsigned rounds = size / round_bytes; rounds; rounds--) {
    _Pragma("clang loop unroll(full)") for (int at = 0; at < 64; at += 16) {
      if (at < round_bytes) {
        vstrbq_s8(to + at, vldrbq_s8(from + at));
      }
    }
    to += round_bytes;
    from += round_bytes;
  }
}

INLINE void copy(int8_t *to, const int8_t *from, int size) {
  if (!__builtin_constant_p(size) || size > LONGEST_UNROLLED_COPY) {
    is_known_multiple(size, 64) ? copy_in_rounds(to, from, size, 64) : copy_any(to, from, size);
  } else if (size == 1 || size == 2 || size == 4) {
    __builtin_memcpy(to, from, size);
  } else if (size == 8) {
    store_8(to, load_8(from, size), size);
  } else if (size < 16) {
    store_16(to, load_16(from, size), size);
  } else {
    PIN(from);  // so that each load's offset is short enough to be part of it
    _Pragma("clang loop unroll(full)") for (int at = 0; at < LONGEST_UNROLLED_COPY; at += 16) {
      int start = smaller(at, size - 16);  // the last vector overlaps the one before it
      if (at < size) {
        vstrbq_s8(to + start, vldrbq_s8(from + start));
      }
    }
  }
}

INLINE void fill(int8_t *to, int8_t value, int size) {
  __asm__ volatile(
      "wlstp.8 lr, %[size], 2f\n"
      "1: vstrb.8 %q[values], [%[to]], #16\n"
      "letp lr, 1b\n"
      "2:"
      : [to] "+&r"(to)
      : [size] "r"(size), [values] "w"(vdupq_n_s8(value))
      : "lr", "memory");
}

INLINE void copy_repeating(int8_t *to, const int8_t *from, int size, int repeats) {
  int at = 0;
  if (repeats == 2) {
    for (; at + 8 <= size; at += 8) {
      vstrbq_u8((uint8_t *)to + 2 * at, (uint8x16_t)(vldrbq_u16((const uint8_t *)from + at) * 0x0101));
    }
  } else if (repeats == 4) {
    for (; at + 4 <= size; at += 4) {
      vstrbq_u8((uint8_t *)to + 4 * at, (uint8x16_t)(vldrbq_u32((const uint8_t *)from + at) * 0x01010101));
    }
  }
  for (; at < size; at++) {
    if (repeats <= 16) {
      store_16(to + at * repeats, vdupq_n_s8(from[at]), repeats);
    } else {
      fill(to + at * repeats, from[at], repeats);
    }
  }
}

INLINE int32_t sum_bytes(const int8_t *bytes, int size) {
  int32_t sum = 0;
  _Pragma("clang loop unroll_count(2)") for (int at = 0; at + 16 <= size; at += 16) {
    sum = vaddvaq_s8(sum, vldrbq_s8(bytes + at));
  }
  return size % 16 ? vaddvaq_s8(sum, load_16(bytes + size / 16 * 16, size % 16)) : sum;
}

INLINE int8_t largest_byte(int8_t largest, const int8_t *bytes, int size) {
  for (int at = 0; at + 16 <= size; at += 16) {
    largest = vmaxvq_s8(largest, vldrbq_s8(bytes + at));
  }
  int rest = size % 16;
  return rest ? vmaxvq_p_s8(largest, load_16(bytes + size - rest, rest), vctp8q(rest)) : largest;
}
