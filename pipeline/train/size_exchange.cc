#include "pipeline/train/size_exchange.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>

namespace tessera {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kNoteWords = sizeof(BatchNote) / kWordBytes;
using NoteWords = std::array<int64_t, kNoteWords>;

}  // namespace

SizeExchange::SizeExchange(std::span<const Route> routes, const Topology& topology,
                           Communicator& everyone)
    : group_(everyone),
      places_(everyone.size(), kElsewhere),
      sent_bytes_(everyone.size(), sizeof(BatchNote)),
      received_bytes_(everyone.size(), sizeof(BatchNote)),
      notes_(everyone.size()),
      batch_sizes_(topology.replica.size()),
      counts_(topology.replica.size()) {
  int64_t received_words = everyone.size() * kNoteWords;
  for (int place = 0; place < std::ssize(topology.replica); ++place) {
    const int rank = topology.replica[place];
    places_[rank] = place;
    for (const Route& route : routes) {
      sent_bytes_[rank] += std::ssize(route.SlotsOf(place)) * kWordBytes;
      received_bytes_[rank] += std::ssize(route.SlotsServing(place)) * kWordBytes;
      received_words += std::ssize(route.SlotsServing(place));
    }
  }
  received_.resize(received_words);
}

std::span<const BatchNote> SizeExchange::Trade(const BatchNote& own,
                                               std::span<const RoutedBatch> parts) {
  sent_.clear();
  for (const int place : places_) {
    std::ranges::copy(std::bit_cast<NoteWords>(own), std::back_inserter(sent_));
    if (place == kElsewhere) continue;
    for (const RoutedBatch& part : parts) {
      std::ranges::copy(part.CountsFor(place), std::back_inserter(sent_));
    }
  }
  group_.AllToAll({sent_.data(), sent_bytes_}, {received_.data(), received_bytes_}, nullptr);

  std::span<const int64_t> unread = received_;
  for (int rank = 0; rank < group_.size(); ++rank) {
    const std::span<const int64_t> message = unread.first(received_bytes_[rank] / kWordBytes);
    unread = unread.subspan(message.size());
    NoteWords words;
    std::copy_n(message.begin(), kNoteWords, words.begin());
    notes_[rank] = std::bit_cast<BatchNote>(words);
    if (places_[rank] == kElsewhere) continue;
    batch_sizes_[places_[rank]] = notes_[rank].share.samples;
    counts_[places_[rank]] = message.subspan(kNoteWords);
  }
  return notes_;
}

void SizeExchange::Describe(std::span<RoutedBatch> parts) {
  for (RoutedBatch& part : parts) {
    part.Describe(batch_sizes_, counts_);
    for (int place = 0; place < std::ssize(counts_); ++place) {
      counts_[place] = counts_[place].subspan(part.route().SlotsServing(place).size());
    }
  }
}

}  // namespace tessera
