#pragma once

// Checks that the kinds of model share. All throw SpecError.

#include <cstdint>
#include <string>

#include "proto/model_spec.pb.h"

namespace tessera {

using LayerWidths = google::protobuf::RepeatedField<int32_t>;

inline constexpr int kMaxLayers = 100;
inline constexpr int64_t kMaxLayerWidth = int64_t{1} << 20;

// There may be none.
void CheckWidths(const LayerWidths& widths, const std::string& field);

// These fill in the defaults and expand ranges, and leave names and shapes to CheckModelShapes.
void NormalizeGraph(v1::ModelSpec::Graph& graph);
void NormalizeTwoTower(v1::ModelSpec::TwoTower& towers);

}  // namespace tessera
