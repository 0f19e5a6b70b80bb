#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "pipeline/data/data_file.h"
#include "pipeline/data/program.h"
#include "pipeline/data/read_limits.h"
#include "pipeline/data/recipe.h"
#include "pipeline/data/rows.h"
#include "pipeline/data/spool.h"

namespace tessera {

// What a Dataset and its readers share.
struct DatasetIndex {
  struct BlockPlace {
    const DataFile* file = nullptr;
    size_t block = 0;
  };

  Recipe recipe;
  PostprocProgram program;
  ReadLimits limits;
  Spool spool;
  std::vector<std::unique_ptr<DataFile>> files;
  // The blocks of all files, in order.
  std::vector<BlockSize> blocks;
  std::vector<BlockPlace> places;
  int64_t rows = 0;
  bool is_resident = false;

  // All rows of a resident dataset, once a reader has needed them. They never change after that.
  mutable std::mutex resident_mutex;
  mutable std::optional<Rows> resident_rows;
};

}  // namespace tessera
