// The primitives of vectors.h.jinja for NEON, in 64 bits and in 32.

typedef int8_t Staged;
typedef Bytes Inputs;
typedef Bytes Weights;

INLINE Staged staged(int8_t byte) { return byte; }
INLINE void store_staged(Staged *to, Bytes bytes) { *(BytesAnywhere *)to = bytes; }
INLINE Inputs load_inputs(const Staged *from, int steps) { return opaque(load_bytes(from, 4 * steps)); }

INLINE void load_weights(Weights *into, const int8_t *from, int vectors) {
#ifdef __aarch64__
  if (vectors == 4) {
    int8x16x4_t four = vld1q_s8_x4(from);
    UNROLLED for (int at = 0; at < 4; at++) { into[at] = four.val[at]; }
    return;
  }
#endif
  load_words((Words *)into, from, vectors);
}

#if PIECE_DEPTH == 4  // with SDOT

typedef Bytes Operand;

// It costs no instruction, since SDOT can take one lane of a register.
INLINE Operand spread(Inputs inputs, int step) { return (Bytes)words_of(((Words)inputs)[step]); }
INLINE Operand load_operand(const int32_t *from) { return *(const BytesAnywhere *)from; }

typedef struct {
  Weights weights;
  Operand operand;
} Products;

INLINE Products multiply(Weights weights, Operand operand, int has_lowest) { return (Products){weights, operand}; }

INLINE Words add_products(Words sums, Products products, int has_lowest) {
  return vdotq_s32(sums, products.weights, products.operand);
}

INLINE void store_interleaved(int32_t *to, const Bytes *rows, int vectors) {
  if (vectors > 2) {
    vst4q_s8((int8_t *)to, ((int8x16x4_t){ {rows[0], rows[1], rows[2], rows[3]} }));
  } else {
    int8x8x4_t halves;
    UNROLLED for (int row = 0; row < 4; row++) { halves.val[row] = vget_low_s8(rows[row]); }
    vst4_s8((int8_t *)to, halves);
  }
}

#else

// The lower half of a vector has the first two factors of each lane, and the upper half has the other two:
//
//     lanes    0 0 1 1 2 2 3 3   0 0 1 1 2 2 3 3
//     factors  0 1 0 1 0 1 0 1   2 3 2 3 2 3 2 3
typedef struct {
  Bytes lower, upper;  // of each, only that half is used. They may be one register.
} Operand;

// The products are assembly, since the compiler would gather them all first, and spill them.
#ifdef __aarch64__

#define MULTIPLY_LOWER "smull %0.8h, %1.8b, %2.8b"
#define MULTIPLY_UPPER "smull2 %0.8h, %1.16b, %2.16b"
#define ADD_UPPER "smlal2 %0.8h, %1.16b, %2.16b"
#define ADD_PAIRS "sadalp %0.4s, %1.8h"

INLINE Operand spread(Inputs inputs, int step) {
  int16x8_t pairs = (int16x8_t)inputs;
  return (Operand){(Bytes)vdupq_n_s16(pairs[2 * step]), (Bytes)vdupq_n_s16(pairs[2 * step + 1])};
}

#else

#define MULTIPLY_LOWER "vmull.s8 %q0, %e1, %e2"
#define MULTIPLY_UPPER "vmull.s8 %q0, %f1, %f2"
#define ADD_UPPER "vmlal.s8 %q0, %f1, %f2"
#define ADD_PAIRS "vpadal.s16 %q0, %q1"

INLINE Operand spread(Inputs inputs, int step) {
  int16x8_t pairs = (int16x8_t)inputs;
  int16x4_t lower = vdup_n_s16(pairs[2 * step]);
  int16x4_t upper = vdup_n_s16(pairs[2 * step + 1]);
  __asm__("" : "+w"(lower), "+w"(upper));
  Bytes both = (Bytes)vcombine_s16(lower, upper);
  return (Operand){both, both};
}

#endif

typedef struct {
  int16x8_t halves[2];
} Products;

INLINE Operand load_operand(const int32_t *from) {
  Bytes bytes = *(const BytesAnywhere *)from;
  return (Operand){bytes, bytes};
}

// Two products of -128 by -128 do not fit in one halfword.
INLINE Products multiply(Weights weights, Operand operand, int has_lowest) {
  Products products = {0};
  __asm__ volatile(MULTIPLY_LOWER : "=w"(products.halves[0]) : "w"(weights), "w"(operand.lower));
  if (has_lowest) {
    __asm__ volatile(MULTIPLY_UPPER : "=w"(products.halves[1]) : "w"(weights), "w"(operand.upper));
  } else {
    __asm__ volatile(ADD_UPPER : "+w"(products.halves[0]) : "w"(weights), "w"(operand.upper));
  }
  return products;
}

INLINE Words add_products(Words sums, Products products, int has_lowest) {
  __asm__ volatile(ADD_PAIRS : "+w"(sums) : "w"(products.halves[0]));
  if (has_lowest) {
    __asm__ volatile(ADD_PAIRS : "+w"(sums) : "w"(products.halves[1]));
  }
  return sums;
}

INLINE void store_interleaved(int32_t *to, const Bytes *rows, int vectors) {
  int8x16x2_t lower = vzipq_s8(opaque(rows[0]), opaque(rows[1]));
  int8x16x2_t upper = vzipq_s8(opaque(rows[2]), opaque(rows[3]));
  UNROLLED for (int half = 0; half < 2; half++) {
    if (2 * half < vectors) {
      Longs first = (Longs)opaque(lower.val[half]), second = (Longs)opaque(upper.val[half]);
      BytesAnywhere *operands = (BytesAnywhere *)to + 2 * half;
      operands[0] = (Bytes)__builtin_shufflevector(first, second, 0, 2);
      operands[1] = (Bytes)__builtin_shufflevector(first, second, 1, 3);
    }
  }
}

#endif

INLINE Words multiply_fractions(Words sums, Words multipliers, int rounds) {
  return rounds ? vqrdmulhq_s32(sums, multipliers) : vqdmulhq_s32(sums, multipliers);
}

// Takes 1 from each product that is negative.
INLINE Words lower_negatives(Words products) {
#ifdef __aarch64__
  __asm__("ssra %0.4s, %0.4s, #31" : "+w"(products));  // the compiler would take two instructions
  return products;
#else
  return products + (products >> 31);
#endif
}

INLINE Words shift_rounding(Words products, Words shifts) { return vrshlq_s32(products, shifts); }

INLINE int16x8_t narrow_pair(Words first, Words second, int fits_halfwords) {
  if (fits_halfwords) {
    return vuzpq_s16((int16x8_t)first, (int16x8_t)second).val[0];
  }
  return vcombine_s16(vqmovn_s32(first), vqmovn_s32(second));
}

INLINE Bytes narrow(const Words *steps, int zero_point, int fits_halfwords) {
  int16x8_t lower = narrow_pair(steps[0], steps[1], fits_halfwords);
  int16x8_t upper = narrow_pair(steps[2], steps[3], fits_halfwords);
  if (zero_point == INT8_MIN) {  // as it is after a ReLU
    return (Bytes)vcombine_u8(vqmovun_s16(lower), vqmovun_s16(upper)) ^ bytes_of(INT8_MIN);
  }
  if (zero_point) {
    lower = vqaddq_s16(lower, vdupq_n_s16(zero_point));
    upper = vqaddq_s16(upper, vdupq_n_s16(zero_point));
  }
  return vcombine_s8(vqmovn_s16(lower), vqmovn_s16(upper));
}

#ifdef __aarch64__
#define HAS_LOOK_UP

typedef struct {
  int8x16x4_t quarters[4];
} Table;

INLINE Table load_table(const int8_t *entries) {
  Table table;
  UNROLLED for (int at = 0; at < 4; at++) { table.quarters[at] = vld1q_s8_x4(entries + 64 * at); }
  return table;
}

// Each lookup leaves the lanes whose index is outside its quarter.
INLINE Bytes look_up(const Table *table, Bytes bytes) {
  Bytes found = vqtbl4q_s8(table->quarters[0], (uint8x16_t)bytes);
  UNROLLED for (int at = 1; at < 4; at++) {
    found = vqtbx4q_s8(found, table->quarters[at], (uint8x16_t)(bytes ^ bytes_of(64 * at)));
  }
  return found;
}
#endif
