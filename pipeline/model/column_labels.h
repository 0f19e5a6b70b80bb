#pragma once

// What a matrix's columns stand for, so that weights can follow their features into another model.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "serializer/module.h"

namespace tessera {

struct ColumnLabel {
  std::string label;
  int64_t width = 1;

  bool operator==(const ColumnLabel&) const = default;
};

// Runs of columns, from left to right. Empty if the columns do not depend on the features.
using ColumnLabels = std::vector<ColumnLabel>;

// For a module's tensor of that index, the labels of each axis.
using AxisLabels = std::map<std::pair<const Module*, int>, std::vector<ColumnLabels>>;

}  // namespace tessera
