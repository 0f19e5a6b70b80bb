#include "pipeline/train/batch_loader.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {
namespace {

BatchTotals ShareOf(const Batch& batch) {
  return {.samples = batch.size,
          .weight = std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0),
          .bad_rows = batch.bad_rows,
          .dropped_ids = batch.dropped_ids,
          .wrapped_ids = batch.wrapped_ids};
}

}  // namespace

BatchLoader::BatchLoader(BatchSource source, const Shard& shard, const Topology& topology,
                         Communicator& host_group)
    : source_(std::move(source)),
      group_(host_group),
      sizes_(shard.routes_sent_ahead(), topology, host_group) {}

bool BatchLoader::Read(BatchSlot& slot) {
  if (step_ == source_.steps) return false;
  slot.step = step_++;
  source_.read(slot.batch);
  return true;
}

bool BatchLoader::Prepare(BatchSlot& slot) {
  source_.preprocess(slot.batch);
  for (RoutedBatch& part : slot.sent_ahead()) {
    part.Pack(slot.batch.sparse);
  }
  const BatchNote own = {ShareOf(slot.batch), source_.wishes()};
  slot.totals = {};
  slot.sync_schedule = own.wishes.sync_schedule;
  for (const BatchNote& note : sizes_.Trade(own, slot.sent_ahead())) {
    if (note.wishes.stop != 0) return false;
    slot.totals += note.share;
    if (note.wishes.sync_schedule.revision > slot.sync_schedule.revision) {
      slot.sync_schedule = note.wishes.sync_schedule;
    }
  }
  CountBadRows(slot);
  sizes_.Describe(slot.sent_ahead());
  slot.dense.Fill(slot.batch, slot.totals.weight);
  return true;
}

// Every rank throws the same error, so the job fails with it whichever rank is heard first.
void BatchLoader::CountBadRows(const BatchSlot& slot) {
  if (slot.step % source_.steps_per_pass == 0) bad_rows_in_pass_ = 0;
  bad_rows_in_pass_ += slot.totals.bad_rows;
  if (bad_rows_in_pass_ <= source_.max_bad_rows) return;
  const std::vector<std::string> reports =
      AllGather(group_, slot.batch.bad_rows > 0 ? slot.batch.first_bad_row : "");
  std::string message = *std::ranges::find_if_not(reports, &std::string::empty);
  if (source_.max_bad_rows > 0) {
    message += " That makes " + std::to_string(bad_rows_in_pass_) +
               " bad rows, and data.max_bad_rows is " + std::to_string(source_.max_bad_rows) + ".";
  }
  throw std::runtime_error(message);
}

}  // namespace tessera
