#pragma once

#include <memory>
#include <string>

#include "pipeline/data/data_file.h"
#include "pipeline/data/read_limits.h"
#include "pipeline/data/spool.h"

namespace tessera {

// Reads a file of delimited text once through, to count its rows and find its blocks. Those of a
// compressed or UTF-16 file go to `spool`. The recipe and the spool must outlive the result.
std::unique_ptr<DataFile> IndexTextFile(const std::string& path, const InputFile& input,
                                        const Recipe& recipe, const ReadLimits& limits,
                                        Spool& spool);

}  // namespace tessera
