#pragma once

#include <any>
#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/data/keyed_jagged.h"

namespace tessera {

// One rank's share of a global batch. It may have no rows.
struct Batch {
  // Filled by BatchReader::Next.
  int64_t size = 0;
  std::vector<float> labels;   // [size]
  std::vector<float> weights;  // [size]; ones without `data.weight`.
  // Rows with a bad cell. They stay in the batch with weight 0, label 0, zeros and empty bags.
  int64_t bad_rows = 0;
  // The first one's file, row, column and cause, and in a job's own data the remedy.
  std::string first_bad_row;
  // The decoded columns, which only Postproc understands.
  std::any raw;

  // Filled by Postproc::Run.
  std::vector<float> dense;  // [size, JobSchema::dense.size()], all finite.
  // One key for each of JobSchema::sparse, in that order. Every id is a row of its table.
  KeyedJagged sparse;
  int64_t dropped_ids = 0;
  int64_t wrapped_ids = 0;
};

}  // namespace tessera
