#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "pipeline/data/data_file.h"
#include "pipeline/data/read_limits.h"
#include "pipeline/data/spool.h"
#include "serializer/allowed_roots.h"

namespace tessera {

// A file without bytes counts as text, whatever its name, and so has no rows.
bool IsParquet(const std::string& path, const InputFile& input);

// All files of `entries`, in order. The recipe and the spool must outlive them. Throws
// std::runtime_error, naming the file, if one cannot be read or lacks a column.
std::vector<std::unique_ptr<DataFile>> IndexFiles(std::span<const std::string> entries,
                                                  const AllowedRoots& roots, const Recipe& recipe,
                                                  const ReadLimits& limits, Spool& spool);

}  // namespace tessera
