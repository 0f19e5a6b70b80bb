#include "pipeline/data/synth.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include "pipeline/data/synth_files.h"
#include "pipeline/data/synth_rows.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostTableRows = int64_t{1} << 40;
constexpr int64_t kMostBagSize = 1'000'000;
constexpr int64_t kMostDenseFeatures = 100'000;
constexpr double kMostZipf = 10;
// Tables up to this size are cheap to copy to every worker.
constexpr int64_t kSmallTableRows = 100;

template <typename Number>
void RequireAtLeast(std::string_view name, Number value, std::type_identity_t<Number> least) {
  if (value < least) {
    throw std::invalid_argument(
        fmt::format("{} is {}, but must be at least {}.", name, value, least));
  }
}

template <typename Number>
void RequireWithin(std::string_view name, Number value, std::type_identity_t<Number> least,
                   std::type_identity_t<Number> most) {
  if (!(value >= least && value <= most)) {
    throw std::invalid_argument(
        fmt::format("{} is {}, but must be from {} to {}.", name, value, least, most));
  }
}

void Validate(const SynthOptions& options) {
  if (options.out.empty()) {
    throw std::invalid_argument("the output folder has no name.");
  }
  RequireAtLeast("the number of samples", options.samples, 1);
  RequireAtLeast("the number of evaluation samples", options.eval_samples, 0);
  RequireWithin("the number of dense features", options.dense_features, 1, kMostDenseFeatures);
  RequireAtLeast("the number of tables", options.table_rows.size(), 1);
  RequireAtLeast("the number of bag sizes", options.bag_sizes.size(), 1);
  RequireAtLeast("the dimension", options.dim, 1);
  RequireAtLeast("the batch size", options.batch_size, 1);
  RequireWithin("the Zipf exponent", options.zipf, 0, kMostZipf);
  RequireWithin("the share of weighted features", options.weighted_share, 0, 1);
  for (const int64_t rows : options.table_rows) {
    RequireWithin("a table's number of rows", rows, 1, kMostTableRows);
  }
  for (const int size : options.bag_sizes) {
    RequireWithin("a bag size", size, 1, kMostBagSize);
  }
}

std::string FileName(const SynthOptions& options, std::string_view split) {
  if (options.format == SynthFormat::kParquet) {
    return fmt::format("{}.parquet", split);
  }
  return fmt::format("{}.{}", split, options.format == SynthFormat::kCsv ? "csv" : "tsv");
}

// Tables that stand out by their size get a named sharding.
std::string_view ShardingOf(int64_t rows, const std::vector<int64_t>& all) {
  if (rows <= kSmallTableRows) {
    return ", sharding: data_parallel}  # A copy on every worker.";
  }
  const auto as_large = std::ranges::count_if(all, [&](int64_t other) { return other >= rows; });
  if (as_large == 1) {
    return ", sharding: row_wise}  # Cut over all workers.";
  }
  return as_large == 2 ? ", sharding: table_wise}  # Whole, on one worker." : "}";
}

std::string SparseFeaturesText(const SynthOptions& options) {
  std::string text;
  size_t index = 0;
  for (const SynthFeature& feature : FeaturesOf(options)) {
    text += fmt::format("  - columns: [sparse_{}]\n", index);
    if (feature.is_list() && options.format != SynthFormat::kParquet) {
      text += fmt::format("    separator: \"{}\"\n", kSynthSeparator);
    }
    if (feature.weighted) {
      text += fmt::format("    weights: sparse_{}_weight\n", index);
    }
    text += fmt::format("    embedding: {{rows: {}, dim: {}{}\n", feature.table_rows, options.dim,
                        ShardingOf(feature.table_rows, options.table_rows));
    ++index;
  }
  return text;
}

std::string JobText(const SynthOptions& options) {
  constexpr std::string_view kJob =
      R"(# DLRM on a synthetic click log. Run it with: tessera train job.yaml --workers 2
name: synthetic-dlrm
seed: {seed}
data:
  train: [{train}]  # Paths start at this file.
{eval}  label: label
features:
  # Without an embedding, a feature is a dense number.
  - columns: [dense_0{last_dense}]
  # With one, its cells are ids or lists of ids, whose rows in the table are summed.
{sparse}model:
  # The bottom MLP ends at the embeddings' dimension, and the top MLP at one logit.
  dlrm: {{bottom: [64, {dim}], top: [64, 1]}}
optimizer:
  sparse: {{rowwise_adagrad: {{lr: 0.05}}}}
  dense: {{adam: {{lr: 0.003}}}}
train:
  batch_size: {batch_size}  # Over all workers.
  epochs: 1
)";
  const std::string eval =
      options.eval_samples > 0 ? fmt::format("  eval: [{}]\n", FileName(options, "eval")) : "";
  const std::string last_dense =
      options.dense_features > 1 ? fmt::format("..dense_{}", options.dense_features - 1) : "";
  return fmt::format(kJob, fmt::arg("seed", options.seed),
                     fmt::arg("train", FileName(options, "train")), fmt::arg("eval", eval),
                     fmt::arg("last_dense", last_dense),
                     fmt::arg("sparse", SparseFeaturesText(options)), fmt::arg("dim", options.dim),
                     fmt::arg("batch_size", options.batch_size));
}

// `write` fills a hidden file, which takes the name `path` once it is whole.
template <typename Write>
void Publish(const fs::path& path, Write write) {
  const fs::path partial = path.parent_path() / ("." + path.filename().string() + ".partial");
  try {
    fs::create_directories(path.parent_path());
    write(partial);
    fs::rename(partial, path);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
}

}  // namespace

fs::path WriteSynthetic(const SynthOptions& options) {
  Validate(options);
  const auto write_split = [&](std::string_view split, RowRange range) {
    Publish(options.out / FileName(options, split),
            [&](const fs::path& path) { WriteSynthFile(options, range, path); });
  };
  write_split("train", {0, options.samples});
  if (options.eval_samples > 0) {
    write_split("eval", {options.samples, options.samples + options.eval_samples});
  }
  fs::path job = options.out / "job.yaml";
  Publish(job, [&](const fs::path& path) {
    std::ofstream file(path);
    if (!(file << JobText(options) << std::flush)) {
      throw std::system_error(errno, std::generic_category());
    }
  });
  return job;
}

}  // namespace tessera
