#include "pipeline/train/batch_loader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {

BatchLoader::BatchLoader(BatchSource source, const Route& route, Communicator& host_group)
    : source_(std::move(source)),
      group_(host_group),
      batch_sizes_(host_group.size()),
      counts_(host_group.size()) {
  int64_t received_words = 0;
  for (int peer = 0; peer < group_.size(); ++peer) {
    const int64_t words = kHeaderWords + std::ssize(route.SlotsServing(peer));
    received_words += words;
    received_bytes_.push_back(words * sizeof(int64_t));
    sent_bytes_.push_back((kHeaderWords + std::ssize(route.SlotsOf(peer))) * sizeof(int64_t));
  }
  received_.resize(received_words);
}

bool BatchLoader::Load(BatchSlot& slot) {
  if (step_ == source_.steps) return false;
  slot.step = step_++;
  source_.read(slot.batch);
  slot.sparse.Pack(slot.batch.sparse);
  if (!TradeSizes(slot)) return false;
  CountBadRows(slot);
  slot.sparse.Describe(batch_sizes_, counts_);
  slot.dense.Fill(slot.batch, slot.totals.weight);
  return true;
}

bool BatchLoader::TradeSizes(BatchSlot& slot) {
  using HeaderWords = std::array<int64_t, kHeaderWords>;
  const Batch& batch = slot.batch;
  const Header own = {
      .share = {.samples = batch.size,
                .weight = std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0),
                .bad_rows = batch.bad_rows,
                .dropped_ids = batch.dropped_ids,
                .wrapped_ids = batch.wrapped_ids},
      .wants_to_stop = source_.stop_requested()};
  sent_.clear();
  for (int peer = 0; peer < group_.size(); ++peer) {
    std::ranges::copy(std::bit_cast<HeaderWords>(own), std::back_inserter(sent_));
    std::ranges::copy(slot.sparse.CountsFor(peer), std::back_inserter(sent_));
  }
  group_.AllToAll({sent_.data(), sent_bytes_}, {received_.data(), received_bytes_}, nullptr);

  slot.totals = {};
  std::span<const int64_t> unread = received_;
  for (int peer = 0; peer < group_.size(); ++peer) {
    const std::span<const int64_t> message = unread.first(received_bytes_[peer] / sizeof(int64_t));
    unread = unread.subspan(message.size());
    HeaderWords words;
    std::copy_n(message.begin(), kHeaderWords, words.begin());
    const auto header = std::bit_cast<Header>(words);
    if (header.wants_to_stop != 0) return false;
    slot.totals += header.share;
    batch_sizes_[peer] = header.share.samples;
    counts_[peer] = message.subspan(kHeaderWords);
  }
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
