#include "daemon/spec/job_file.h"
#include "daemon/spec/normalize.h"
#include "tests/fuzz/fuzz_target.h"

namespace tessera {
namespace {

constexpr char kEverySection[] = R"(name: clicks
seed: 7
data:
  train: [days/day-*.tsv, ~/more, ../other]
  eval: holdout.tsv
  columns: [label, w, I1..I3, C01..C04, ages]
  label: label
  weight: w
  max_bad_rows: 1_000
postproc:
  - {name: pair, inputs: [C01, C02], transform: {cross: {}}}
  - {name: bucket, inputs: [I1], transform: {bucketize: {boundaries: [0.5, 2, 8]}}}
features:
  - columns: [I1..I3]
    transforms: [log1p, {standardize: {mean: 1, std: 2}}, {clamp: {min: -3, max: 3}}]
  - columns: [C01..C03]
    transforms: [hash]
    embedding: &table {rows: 1e5, dim: 16, pooling: mean, sharding: row_wise}
  - columns: [C04]
    separator: "|"
    transforms: [{vocabulary: {file: words.txt}}]
    embedding: {<<: *table, pooling: sum, dtype: fp16, out_of_range: wrap}
  - {columns: [bucket, pair], embedding: {rows: 4, dim: 16}}
model:
  dcn_v2: {bottom: [64, 16], cross_layers: 2, rank: 8, top: [64, 1]}
optimizer:
  sparse: {rowwise_adagrad: {lr: 0.02, moment_scaling: true}}
  dense: adam
train: {batch_size: 128, epochs: 2, eval_every_steps: 10}
parallel: {replicas: 2, pipeline: semi_sync, start_batch: 3, dense: sharded, dense_unit_size: 64}
init: {checkpoint: yesterday, optimizer: reset}
checkpoint: {every_steps: 100, every_seconds: 0, keep: 3, max_increments: 2}
restart: {max_restarts: 2, backoff_seconds: 0.5}
export: {table_dtype: int8}
)";

constexpr char kJson[] = R"({"name": "\ud83d\ude00", "data": {"train": ["/a"], "label": "y"},
"features": [{"columns": ["I1"]}, {"columns": ["C1"], "embedding": {"rows": 10, "dim": 4}}],
"model": {"dlrm": {"bottom": [4], "top": [8, 1]}}, "train": {"batch_size": 8}})";

}  // namespace

std::vector<std::string> FuzzSeeds() {
  std::vector<std::string> seeds = {kEverySection, kJson};
  // Throws if a seed has gone stale, and so would no longer reach the deeper checks.
  for (const std::string& seed : seeds)
    LoadJobFile(FuzzFile(seed), {});
  return seeds;
}

void FuzzOne(std::string_view input) {
  const std::filesystem::path path = FuzzFile(input);
  JobFile file;
  try {
    file = LoadJobFile(path, {});
  } catch (const JobFileError& error) {
    FuzzRequire(std::string_view(error.what()).starts_with(path.string()), "errors name the file");
    return;
  }
  v1::JobSpec received;
  FuzzRequire(received.ParseFromString(file.spec.SerializeAsString()), "a job can be sent");
  const v1::JobSpec once = NormalizeJob(received);
  FuzzRequire(NormalizeJob(once).SerializeAsString() == once.SerializeAsString(),
              "normalizing twice changes nothing more");
}

}  // namespace tessera
