// Moves bytes, at any address. A short run takes a small group of registers, which a core finishes sooner.
#include <riscv_vector.h>

enum { REGISTER_BYTES = {{ backend.vector_bits // 8 }} };

INLINE int is_known_to_fit(int size, int registers) {
  return __builtin_constant_p(size) && size <= registers * REGISTER_BYTES;
}

INLINE void copy(int8_t *to, const int8_t *from, int size) {
  % for registers in (1, 2, 4, 8)
  if (is_known_to_fit(size, {{ registers }})) {
    __riscv_vse8(to, __riscv_vle8_v_i8m{{ registers }}(from, size), size);
    return;
  }
  % endfor
  size_t rest = size;
  do {
    size_t lanes = __riscv_vsetvl_e8m8(rest);
    __riscv_vse8(to, __riscv_vle8_v_i8m8(from, lanes), lanes);
    to += lanes;
    from += lanes;
    rest -= lanes;
  } while (rest);
}

INLINE void copy_repeating(int8_t *to, const int8_t *from, int size, int repeats) {
  for (size_t rest = size, lanes; rest; rest -= lanes) {
    lanes = __riscv_vsetvl_e8m2(rest);
    vint8m2_t bytes = __riscv_vle8_v_i8m2(from, lanes);
    _Pragma("clang loop unroll_count(4)") for (int at = 0; at < repeats; at++) {
      __riscv_vsse8(to + at, repeats, bytes, lanes);
    }
    to += lanes * repeats;
    from += lanes;
  }
}

INLINE void fill(int8_t *to, int8_t value, int size) {
  size_t rest = size;
  do {
    size_t lanes = __riscv_vsetvl_e8m4(rest);
    __riscv_vse8(to, __riscv_vmv_v_x_i8m4(value, lanes), lanes);
    to += lanes;
    rest -= lanes;
  } while (rest);
}

// Inline, its vectors would stay in registers that the tile needs.
SHARED int32_t sum_bytes(const int8_t *bytes, int size) {
  vint32m1_t sum = __riscv_vmv_s_x_i32m1(0, 1);
  for (size_t rest = size, lanes; rest; rest -= lanes) {
    lanes = __riscv_vsetvl_e8m2(rest);
    sum = __riscv_vwredsum(__riscv_vsext_vf2(__riscv_vle8_v_i8m2(bytes, lanes), lanes), sum, lanes);
    bytes += lanes;
  }
  return __riscv_vmv_x(sum);
}
