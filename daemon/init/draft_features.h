#pragma once

#include <span>

#include "daemon/init/column_roles.h"
#include "daemon/init/draft.h"
#include "pipeline/data/survey.h"

namespace tessera {

inline constexpr int kDraftDim = 16;

struct ChosenColumn {
  const SurveyedColumn* column;
  ColumnRole role;
};

// Adds a feature and its comment for each column that is not left out: the dense ones first. The
// job then has a table, unless it has no feature.
void AddDraftFeatures(std::span<const ChosenColumn> columns, JobDraft& draft);

}  // namespace tessera
