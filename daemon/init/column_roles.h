#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "pipeline/data/survey.h"

namespace tessera {

// What a job makes of one column.
struct ColumnRole {
  enum class Kind { kLeftOut, kDense, kId, kList };

  Kind kind = Kind::kLeftOut;
  // For people: a phrase on what it holds, or on why it is left out.
  std::string reason;
  bool is_time = false;  // Left out as one.

  // Of ids and lists.
  double distinct_ids = 0;  // An estimate for all of the data.
  std::string separator;
  int64_t longest_list = 0;
};

struct RoleContext {
  std::span<const double> labels;  // As SampledLabels gives them.
  double scale = 1;                // How many times larger than the sample the data is.
  // The user wants the column, so it is left out only if it cannot be read.
  bool is_wanted = false;
};

ColumnRole RoleOf(const SurveyedColumn& column, const RoleContext& context);

}  // namespace tessera
