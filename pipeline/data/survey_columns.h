#pragma once

#include "pipeline/data/recipe.h"
#include "pipeline/data/survey.h"

namespace tessera {

// Fills `text` and, without cells, `columns`, from the files' headers and footers.
DataSurvey SurveyColumns(const SurveyRequest& request, const TextOptions& options);

}  // namespace tessera
