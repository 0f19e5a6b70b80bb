#pragma once

#include <cstdint>
#include <random>

#include "pipeline/data/keyed_jagged.h"
#include "pipeline/embedding/tiling.h"

namespace tessera {

// Both ends are included.
int64_t RandomBetween(std::mt19937_64& random, int64_t low, int64_t high);

// A few small fp32 tables, some shared and some replicated, cut into arbitrary rectangles with
// arbitrary owners, some of them empty. With `dim` 0 their widths differ.
Tiling RandomTiling(std::mt19937_64& random, int world_size, int32_t dim = 0);

// Bags of up to five ids, many of them repeated.
KeyedJagged RandomBags(std::mt19937_64& random, const Tiling& tiling, int64_t batch_size);

}  // namespace tessera
