#pragma once

#include <cstdint>
#include <memory>

#include "pipeline/data/data_file.h"
#include "pipeline/data/recipe.h"

namespace tessera {

// The rows of `whole` that `rule` holds out, or else all the others. `first_row` is the number of
// rows in the files before it. Nothing is kept for single rows: they are counted now, and found
// again whenever a block is read. `rule` must outlive the result.
std::unique_ptr<DataFile> SideOf(std::unique_ptr<DataFile> whole, const SplitRule& rule,
                                 int64_t first_row, bool held_out);

}  // namespace tessera
