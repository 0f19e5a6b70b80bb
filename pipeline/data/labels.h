#pragma once

// How a column's numbers become a head's labels.

#include <memory>
#include <span>
#include <variant>

#include "pipeline/data/data_file.h"
#include "pipeline/data/fault.h"
#include "pipeline/data/recipe.h"

namespace tessera {

// `number` is as ToNumbers gives it.
std::variant<float, Fault> LabelOf(double number, const LabelRule& rule);

// Whether the column's classes are -1 and 1. Of some evenly spread blocks, the first with another
// class than 1 tells, so all ranks agree, whichever rows they read. Throws as VisitRows does.
bool HasSignedLabels(std::span<const std::unique_ptr<DataFile>> files, size_t column);

}  // namespace tessera
