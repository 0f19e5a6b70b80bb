#pragma once

// What the labels tell about a column with at most one item in a row. `labels` are as
// SampledLabels gives them.

#include <span>

#include "pipeline/data/survey.h"

namespace tessera {

// Whether rows with the very same number have more alike labels than rows with numbers of like
// size, beyond chance. That is so for ids, and not for quantities.
bool IdentityMatters(const SurveyedColumn& column, std::span<const double> labels);

// The AUC on half of the sample of a table that has learned the column's values, or the ranges of
// its numbers, from the other half. 0.5 if there are too few rows of a class to say.
double AucByItself(const SurveyedColumn& column, std::span<const double> labels);

}  // namespace tessera
