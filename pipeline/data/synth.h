#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace tessera {

enum class SynthFormat { kParquet, kCsv, kTsv };

// A synthetic click log. The defaults are the demo.
struct SynthOptions {
  std::filesystem::path out;  // The folder; made if it is missing.
  int64_t samples = 400'000;
  int64_t eval_samples = 40'000;  // With 0, there is no evaluation file.
  uint64_t seed = 0;
  int dense_features = 13;
  // One table, and one sparse feature, for each entry.
  std::vector<int64_t> table_rows = {200'000, 100'000, 50'000, 20'000, 10'000, 2'000, 500, 24};
  int dim = 16;
  // Ids in a bag, for each table; a shorter list repeats. 1 makes a plain column, more a list.
  std::vector<int> bag_sizes = {1, 8, 1, 4};
  // Otherwise a list's length is uniform from 0 to twice its bag size.
  bool fixed_lengths = false;
  // The exponent of the ids' Zipf distribution; 0 is uniform. Hot ids are scattered over the table.
  double zipf = 1.05;
  // The share of the sparse features, from 0 to 1, that have a weight for each id.
  double weighted_share = 0.25;
  int64_t batch_size = 1024;
  SynthFormat format = SynthFormat::kParquet;
};

// Writes train.<format>, eval.<format> and job.yaml into `options.out`, and returns the job's path.
// The columns are label, dense_0.., sparse_0.. and sparse_N_weight. Labels are drawn from a hidden
// model of the features, so there is something to learn. The same options give the same rows.
// Throws std::invalid_argument for a bad option, and std::runtime_error if a write fails.
std::filesystem::path WriteSynthetic(const SynthOptions& options);

}  // namespace tessera
