// Moves bytes, at any address. It takes words only where the core can load them from there.

#ifdef __ARM_FEATURE_UNALIGNED
typedef uint32_t __attribute__((aligned(1))) word;
#define TAKES_WORDS(address) 1
#else
typedef uint32_t word;
#define TAKES_WORDS(address) ((uintptr_t)(address) % 4 == 0)
#endif

enum { LONGEST_INLINE_COPY = TAKES_WORDS(1) ? 64 : 12 };

SHARED void copy_any(int8_t *to, const int8_t *from, int size) {
  int8_t *end = to + size;
  if (TAKES_WORDS((uintptr_t)to | (uintptr_t)from)) {
    for (int8_t *last = to + (size & -32); to != last; to += 32, from += 32) {
      _Pragma("clang loop unroll(full)") for (int at = 0; at < 8; at++) {
        ((word *)to)[at] = ((const word *)from)[at];
      }
      PIN(to);
      PIN(from);
    }
    for (int8_t *last = to + (size & 28); to != last; to += 4, from += 4) {
      *(word *)to = *(const word *)from;
    }
  } else {
    for (int8_t *last = to + (size & -8); to != last; to += 8, from += 8) {
      _Pragma("clang loop unroll(full)") for (int at = 0; at < 8; at++) {
        to[at] = from[at];
      }
    }
  }
  while (to != end) {
    *to++ = *from++;
  }
}

INLINE void copy(int8_t *to, const int8_t *from, int size) {
  if (!__builtin_constant_p(size) || size > LONGEST_INLINE_COPY) {
    copy_any(to, from, size);
    return;
  }
  int word_bytes = TAKES_WORDS(1) ? size & -4 : 0;
  _Pragma("clang loop unroll(full)") for (int at = 0; at < LONGEST_INLINE_COPY; at++) {
    if (at < word_bytes && at % 4 == 0) {
      *(word *)(to + at) = *(const word *)(from + at);
    } else if (at >= word_bytes && at < size) {
      to[at] = from[at];
    }
  }
}

INLINE void copy_repeating(int8_t *to, const int8_t *from, int size, int repeats) {
  for (const int8_t *end = from + size; from != end; from++) {
    int8_t value = *from;
    _Pragma("clang loop unroll_count(8)") for (int at = 0; at < repeats; at++) {
      *to++ = value;
    }
  }
}

SHARED void fill(int8_t *to, int8_t value, int size) {
  int8_t *end = to + size;
  if (TAKES_WORDS(to)) {
    uint32_t values = (uint8_t)value * 0x01010101u;
    for (int8_t *last = to + (size & -16); to != last; to += 16) {
      _Pragma("clang loop unroll(full)") for (int at = 0; at < 4; at++) {
        ((word *)to)[at] = values;
      }
    }
    for (int8_t *last = to + (size & 12); to != last; to += 4) {
      *(word *)to = values;
    }
  }
  while (to != end) {
    *to++ = value;
  }
}

INLINE int32_t sum_bytes(const int8_t *bytes, int size) {
  int32_t sum = 0;
  _Pragma("clang loop unroll_count(8)") for (int at = 0; at < size; at++) {
    sum += bytes[at];
  }
  return sum;
}
