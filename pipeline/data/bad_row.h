#pragma once

#include <cstdint>
#include <string>

#include "pipeline/data/fault.h"

namespace tessera {

class DataFile;

// The first thing that is wrong with a row. Every row of a file may be bad, so the message is only
// put together on demand. It points into its dataset.
struct BadRow {
  Fault fault = Fault::kCellCount;
  const DataFile* file = nullptr;
  int64_t place = 0;                    // The row or line, from 1.
  const std::string* column = nullptr;  // Null if the row as a whole is bad.
  std::string found;                    // The quoted value, or the count.
  int64_t expected = 0;                 // The table's rows, or the right count.
};

// Place, cause and remedy.
std::string Describe(const BadRow& bad);
// For a model that is already trained, since most remedies change the job.
std::string DescribeWithoutRemedy(const BadRow& bad);

}  // namespace tessera
