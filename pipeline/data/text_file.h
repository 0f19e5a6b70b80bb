#pragma once

#include <memory>
#include <string>

#include "pipeline/data/data_file.h"
#include "pipeline/data/read_limits.h"

namespace tessera {

// Reads a CSV or TSV file once through, to count its rows and find its blocks.
std::unique_ptr<DataFile> IndexTextFile(const std::string& path, const InputFile& input,
                                        const Recipe& recipe, const ReadLimits& limits);

}  // namespace tessera
