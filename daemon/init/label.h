#pragma once

#include <optional>
#include <vector>

#include "pipeline/data/survey.h"

namespace tessera {

// Each sampled row's label from 0 to 1, and NaN where the reader would find the row bad. Throws
// std::invalid_argument, with what to pass instead, if the column cannot be learned as it is.
std::vector<double> SampledLabels(const SurveyedColumn& column, std::optional<double> threshold,
                                  bool is_whole_data);

}  // namespace tessera
