#pragma once

#include "kernels/dtype.h"

inline tessera::Fp16 __ushort_as_half(unsigned short bits) {
  return {bits};
}

inline float __half2float(tessera::Fp16 value) {
  return tessera::ToFloat(value);
}
