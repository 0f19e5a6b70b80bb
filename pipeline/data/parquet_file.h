#pragma once

#include <memory>
#include <string>
#include <vector>

#include "pipeline/data/data_file.h"
#include "pipeline/data/read_limits.h"

namespace tessera {

// Reads a Parquet file's footer, and keeps of it only where the recipe's columns lie.
std::unique_ptr<DataFile> IndexParquetFile(const std::string& path, const InputFile& input,
                                           const Recipe& recipe, const ReadLimits& limits);

// None for a file without rows, whose columns do not matter.
std::vector<FileColumn> ListParquetColumns(const std::string& path);

}  // namespace tessera
