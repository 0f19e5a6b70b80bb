#pragma once

// The instruction sets that the kernels are compiled for. Each costs build time, and Highway's
// others add nothing that these kernels use. Include this before any of Highway's headers.
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3))
