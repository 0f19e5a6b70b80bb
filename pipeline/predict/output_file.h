#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "pipeline/data/kept_columns.h"

namespace tessera {

// A CSV or Parquet file of results. Without Commit, nothing is left and a former file stays.
class OutputFile {
 public:
  virtual ~OutputFile() = default;

  // Appends rows. The columns have the names and types that the file was opened with.
  virtual void Write(std::span<const ColumnValues> columns) = 0;
  virtual void Commit() = 0;

  // How many text cells got a `'` in front, so that no spreadsheet runs them as formulas.
  virtual int64_t guarded_cells() const = 0;
};

// Throws std::invalid_argument unless OpenOutputFile can tell the format from the path's ending.
void CheckOutputPath(const std::filesystem::path& path);

std::unique_ptr<OutputFile> OpenOutputFile(const std::filesystem::path& path,
                                           std::span<const ColumnValues> columns);

}  // namespace tessera
