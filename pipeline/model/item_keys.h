#pragma once

#include <cstdint>

#include "pipeline/data/batch.h"
#include "pipeline/model/model.h"

namespace tessera {

// Writes a 64-bit hash for each row, of its values of these features, once Postproc has run.
void FillItemKeys(const FeatureIndices& features, const Batch& batch, int64_t* keys);

}  // namespace tessera
