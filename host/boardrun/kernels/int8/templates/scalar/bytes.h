// Moves bytes, at any address. It takes words only where the core can load them from there.

#ifdef __ARM_FEATURE_UNALIGNED
typedef uint32_t __attribute__((aligned(1))) word;
typedef uint16_t __attribute__((aligned(1))) halfword;
enum { TAKES_ANY_ADDRESS = 1, LONGEST_UNROLLED = 64 };
#else
typedef uint32_t word;
typedef uint16_t halfword;
enum { TAKES_ANY_ADDRESS = 0, LONGEST_UNROLLED = 12 };
#endif

INLINE int takes_words(uintptr_t address) { return TAKES_ANY_ADDRESS || address % 4 == 0; }

// Returns the size of the load or store that starts at that byte of an unrolled run, or 0 if none does.
INLINE int piece_at(int at, int size) {
  if (!TAKES_ANY_ADDRESS) {
    return at < size;
  }
  if (at % 4 == 0 && at + 4 <= size) {
    return 4;
  }
  if (at % 4 == 0 && at + 2 <= size) {
    return 2;
  }
  return at % 2 == 0 && at + 1 == size;
}

SHARED void copy_any(int8_t *to, const int8_t *from, int size) {
  int8_t *end = to + size;
  if (takes_words((uintptr_t)to | (uintptr_t)from)) {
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
  if (!__builtin_constant_p(size) || size > LONGEST_UNROLLED) {
    copy_any(to, from, size);
    return;
  }
  _Pragma("clang loop unroll(full)") for (int at = 0; at < LONGEST_UNROLLED; at++) {
    if (piece_at(at, size) == 4) {
      *(word *)(to + at) = *(const word *)(from + at);
    } else if (piece_at(at, size) == 2) {
      *(halfword *)(to + at) = *(const halfword *)(from + at);
    } else if (piece_at(at, size) == 1) {
      to[at] = from[at];
    }
  }
}

INLINE void copy_repeating(int8_t *to, const int8_t *from, int size, int repeats) {
  _Pragma("clang loop unroll_count(4)") for (const int8_t *end = from + size; from != end; from++) {
    int8_t value = *from;
    _Pragma("clang loop unroll_count(8)") for (int at = 0; at < repeats; at++) {
      *to++ = value;
    }
  }
}

SHARED void fill_any(int8_t *to, int8_t value, int size) {
  int8_t *end = to + size;
  if (takes_words((uintptr_t)to)) {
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

INLINE void fill(int8_t *to, int8_t value, int size) {
  if (!__builtin_constant_p(size) || size > LONGEST_UNROLLED) {
    fill_any(to, value, size);
    return;
  }
  _Pragma("clang loop unroll(full)") for (int at = 0; at < LONGEST_UNROLLED; at++) {
    if (piece_at(at, size) == 4) {
      *(word *)(to + at) = (uint8_t)value * 0x01010101u;
    } else if (piece_at(at, size) == 2) {
      *(halfword *)(to + at) = (uint8_t)value * 0x0101u;
    } else if (piece_at(at, size) == 1) {
      to[at] = value;
    }
  }
}

INLINE int32_t sum_bytes(const int8_t *bytes, int size) {
  int32_t sum = 0;
  _Pragma("clang loop unroll_count(8)") for (int at = 0; at < size; at++) {
    sum += bytes[at];
  }
  return sum;
}
