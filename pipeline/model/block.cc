#include "pipeline/model/block.h"

#include <fmt/format.h>

namespace tessera {

std::string BlockShape::ToString() const {
  if (!is_sequence()) return fmt::format("a vector of {}", width);
  return fmt::format("a sequence of {} x {}", max_length, width);
}

ModuleConfig BlockShape::Save() const {
  ModuleConfig config;
  config.SetCount("width", width);
  if (is_sequence()) config.SetCount("max_length", max_length);
  return config;
}

BlockShape BlockShape::Of(const ModuleConfig& config) {
  const int64_t width = config.Count("width", 1, kMaxBlockColumns);
  if (!config.Has("max_length")) return {width};
  return {width, config.Count("max_length", 1, kMaxBlockColumns / width)};
}

}  // namespace tessera
