#pragma once

#include <any>
#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/data/keyed_jagged.h"

namespace tessera {

inline constexpr size_t kBadRowSamples = 5;

// One rank's share of a global batch. It may have no rows.
struct Batch {
  // Filled by BatchReader::Next.
  int64_t size = 0;
  std::vector<float> labels;   // [size, JobSchema::heads.size()]
  std::vector<float> weights;  // [size]; ones without `data.weight`.
  // [size] with `data.group`: the same number for the same text, in any file format.
  std::vector<uint64_t> groups;
  // Rows with a bad cell. They stay in the batch with weight 0, label 0, zeros and empty bags.
  int64_t bad_rows = 0;
  // Of the first kBadRowSamples: file, row, column and cause, and in a job's own data the remedy.
  std::vector<std::string> bad_row_samples;
  // The decoded columns, which only Postproc understands.
  std::any raw;

  // Filled by Postproc::Run.
  std::vector<float> dense;  // [size, JobSchema::dense.size()], all finite.
  // One key for each of JobSchema::sparse, in that order. Every id is a row of its table, but that
  // a keyed table's are their text's XXH3-64 until its key map has turned them into rows.
  KeyedJagged sparse;
  int64_t dropped_ids = 0;
  int64_t wrapped_ids = 0;
};

}  // namespace tessera
