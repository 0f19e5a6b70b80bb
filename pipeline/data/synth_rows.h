#pragma once

#include <cstdint>
#include <vector>

#include "pipeline/data/keyed_jagged.h"
#include "pipeline/data/synth.h"

namespace tessera {

// What SynthOptions say about one sparse feature.
struct SynthFeature {
  int64_t table_rows = 0;
  int bag_size = 1;
  bool weighted = false;

  bool is_list() const { return bag_size > 1; }
};

std::vector<SynthFeature> FeaturesOf(const SynthOptions& options);

struct SynthRows {
  std::vector<int32_t> labels;
  std::vector<std::vector<float>> dense;  // By feature.
  std::vector<Jagged> sparse;
};

// Draws the rows [first, first + count) of the endless log that `options` describe.
void DrawRows(const SynthOptions& options, int64_t first, int64_t count, SynthRows& rows);

}  // namespace tessera
