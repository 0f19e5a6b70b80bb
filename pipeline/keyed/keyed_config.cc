#include "pipeline/keyed/keyed_config.h"

#include <algorithm>

#include "proto/job_schema.h"

namespace tessera {
namespace {

constexpr int64_t kLeastDefaultWaiting = 1 << 18;
// A node of the ring, and a slot of a hash map that is half to seven eighths full.
constexpr double kBytesPerEntry = 80;

KeyedTableConfig TableConfigOf(const JobSchema& schema, int32_t index) {
  const TableSchema& table = schema.tables[index];
  KeyedTableConfig config = {.name = table.name,
                             .table = index,
                             .capacity = table.rows,
                             .evicts = table.keyed->evict(),
                             .admit_after = table.keyed->admit_after(),
                             .max_waiting = table.keyed->max_waiting()};
  if (config.max_waiting == 0) config.max_waiting = std::max(table.rows, kLeastDefaultWaiting);
  for (int32_t feature = 0; feature < std::ssize(schema.sparse); ++feature) {
    const SparseFeatureSchema& sparse = schema.sparse[feature];
    if (sparse.table == index) config.features.push_back({feature, sparse.max_length > 0});
  }
  return config;
}

}  // namespace

KeyedConfig KeyedConfigOf(const v1::JobSpec& job) {
  const JobSchema schema = SchemaOf(job);
  KeyedConfig config;
  for (int32_t index = 0; index < std::ssize(schema.tables); ++index) {
    if (schema.tables[index].keyed) config.tables.push_back(TableConfigOf(schema, index));
  }
  const v1::ParallelSpec& parallel = job.parallel();
  if (parallel.pipeline() == v1::ParallelSpec::SEMI_SYNC &&
      parallel.start_batch() < config.first_early_batch) {
    config.first_early_batch = parallel.start_batch() + 1;
  }
  return config;
}

double KeyMapBytes(const KeyedConfig& config) {
  double entries = 0;
  for (const KeyedTableConfig& table : config.tables) {
    entries += static_cast<double>(table.capacity);
    if (table.admit_after > 1) entries += static_cast<double>(table.max_waiting);
  }
  return entries * kBytesPerEntry;
}

}  // namespace tessera
