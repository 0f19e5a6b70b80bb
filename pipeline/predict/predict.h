#pragma once

// What `tessera predict` does. Both functions throw std::invalid_argument for bad usage, and leave
// their output whole or not at all.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tessera {

struct PredictOptions {
  std::filesystem::path model;  // An export, or a job's folder.
  std::filesystem::path output;
  bool verify = true;
  // Called often, and may throw to end the work.
  std::function<void()> check_interrupt = [] {};

  // For scores only.
  std::vector<std::string> inputs;
  std::vector<std::string> kept;
  int64_t max_bad_rows = 0;
  int64_t batch_size = 2048;
  int threads = 1;
  bool uses_gpu = false;  // The first one, for the dense layers.
};

struct PredictResult {
  int64_t rows = 0;
  int64_t bad_rows = 0;
  std::string first_bad_row;
  // As the model's `out_of_range` and `cross` have it.
  int64_t dropped_ids = 0;
  int64_t wrapped_ids = 0;
  int64_t unknown_ids = 0;    // Those without a row in their keyed table.
  int64_t guarded_cells = 0;  // As in OutputFile.
};

// Writes the kept columns and `score`, for each row of the inputs in their order. Several heads
// have a `score_NAME` each.
PredictResult WriteScores(const PredictOptions& options);

// Writes `row` and `dim_0`, `dim_1` and so on, for each row of the table. A keyed table has
// only the rows in use, and their `key` after `row`.
PredictResult WriteVectors(const PredictOptions& options, const std::string& table);

}  // namespace tessera
