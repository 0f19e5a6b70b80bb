#pragma once

#include <cstdint>
#include <vector>

#include "pipeline/data/dataset.h"
#include "pipeline/data/row_range.h"

namespace tessera {

// A part of a split that is quick to index however large the split is: a few of its files, evenly
// spaced, and of text files only the start.
class DataHead {
 public:
  // Throws as Dataset does.
  DataHead(const v1::JobSpec& job, Split split, const AllowedRoots& roots = {});

  // It is never resident, so a reader in file order decodes only the rows that it returns.
  const Dataset& dataset() const { return dataset_; }
  const std::vector<BlockSize>& blocks() const;
  // How many times larger the split is, judged by the files' number and sizes.
  double scale() const { return scale_; }

 private:
  // Also sets `scale`.
  static Dataset Open(v1::JobSpec job, Split split, const AllowedRoots& roots, double& scale);

  double scale_ = 1;
  Dataset dataset_;
};

}  // namespace tessera
