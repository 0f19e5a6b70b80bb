#include "daemon/planner/sampling.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <stdexcept>
#include <utility>
#include <vector>

#include "pipeline/data/data_head.h"
#include "pipeline/data/order.h"
#include "pipeline/data/postproc.h"
#include "pipeline/data/token.h"
#include "proto/job_schema.h"
#include "proto/message_text.h"

namespace tessera {
namespace {

constexpr int64_t kStretches = 4;
// A stretch is shorter in a job with many features, and the sample ends early if bags are long.
constexpr int64_t kLongestStretch = 1024;
constexpr int64_t kShortestStretch = 16;
constexpr int64_t kBagsInStretch = 1 << 14;
constexpr int64_t kEnoughIds = 1 << 20;
constexpr size_t kMaxErrorBytes = 1000;

// As the readers would find it, if the rest of the split is like its head.
ReaderShape ShapeOf(const DataHead& head, int64_t batch_size, bool shuffle) {
  const ReadLimits limits;
  const double rows = std::round(head.scale() * head.dataset().rows());
  double bytes = 0;
  BlockSize largest;
  for (const BlockSize& block : head.blocks()) {
    bytes += head.scale() * block.bytes;
    if (block.bytes > largest.bytes) largest = block;
  }
  if (bytes <= limits.resident_bytes) {
    return {
        .rows = rows, .resident_bytes = bytes, .window_bytes = bytes, .read_ahead_bytes = bytes};
  }
  // Lanes go by the largest block and by the rows in all, so one block can stand for the data.
  const BlockSize all = {.rows = static_cast<int64_t>(rows), .bytes = largest.bytes};
  const Lanes lanes({&all, 1}, {.resident_bytes = 0}, batch_size, shuffle);
  const int64_t blocks_in_window = std::max<int64_t>(1, lanes.window_bytes() / largest.bytes);
  return {.rows = rows,
          .lanes = lanes.count(),
          .window_bytes = std::min<double>(blocks_in_window * largest.bytes, bytes / lanes.count()),
          .read_ahead_bytes = std::min<double>(limits.read_ahead_bytes, bytes)};
}

void SampleIds(const Dataset& dataset, const JobSchema& schema, DataProfile& profile) {
  const int64_t stretch =
      std::clamp(kBagsInStretch / std::ssize(schema.sparse), kShortestStretch, kLongestStretch);
  const int64_t steps = (dataset.rows() + stretch - 1) / stretch;
  const int64_t stretches = std::min(kStretches, steps);
  std::vector<std::vector<int64_t>> ids_of_table(schema.tables.size());
  profile.bag_lengths.resize(schema.sparse.size());
  Postproc postproc(dataset);
  Batch batch;
  for (int64_t index = 0, ids = 0; index < stretches && ids < kEnoughIds; ++index) {
    const int64_t step = index * steps / stretches;
    BatchReader(dataset, {.batch_size = stretch, .first_step = step, .end_step = step + 1})
        .Next(batch);
    postproc.Run(batch);
    profile.sampled_rows += batch.size - batch.bad_rows;
    for (size_t feature = 0; feature < schema.sparse.size(); ++feature) {
      const std::vector<int64_t>& values = batch.sparse[feature].values;
      std::vector<int64_t>& table = ids_of_table[schema.sparse[feature].table];
      table.insert(table.end(), values.begin(), values.end());
      profile.bag_lengths[feature] += std::ssize(values);
      ids += std::ssize(values);
    }
  }
  if (profile.sampled_rows == 0) throw std::runtime_error(batch.bad_row_samples.at(0));

  for (double& length : profile.bag_lengths) {
    length /= profile.sampled_rows;
  }
  for (size_t table = 0; table < ids_of_table.size(); ++table) {
    const int64_t rows = schema.tables[table].rows;
    if (schema.tables[table].keyed) {
      // Only training hands out its rows. Until then, an even spread stands in for them.
      for (int64_t& token : ids_of_table[table]) {
        token = RowOfToken(token, rows);
      }
    }
    profile.tables.push_back(SkewOf(std::move(ids_of_table[table]), rows));
  }
}

}  // namespace

DataProfile SampleData(const v1::JobSpec& job, const AllowedRoots& roots) {
  try {
    const int64_t batch_size = job.train().batch_size();
    const DataHead train(job, Split::kTrain, roots);
    DataProfile profile = {.train = ShapeOf(train, batch_size, job.data().shuffle())};
    SampleIds(train.dataset(), SchemaOf(job), profile);
    if (HasEvalData(job)) {
      profile.eval = ShapeOf(DataHead(job, Split::kEval, roots), batch_size, /*shuffle=*/false);
    }
    return profile;
  } catch (const std::exception& error) {
    return {.why_not_sampled = ToMessageText(error.what(), kMaxErrorBytes)};
  }
}

}  // namespace tessera
