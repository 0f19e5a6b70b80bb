#include "pipeline/metrics/grouped_metrics.h"

#include <algorithm>
#include <functional>
#include <string>
#include <tuple>
#include <utility>

#include "kernels/random.h"
#include "pipeline/metrics/record_bytes.h"
#include "pipeline/metrics/tied_ranks.h"

namespace tessera {
namespace {

constexpr int kRounds = 16;

// The means are the AUC, and then the recall and the NDCG at each K.
constexpr size_t kAucMean = 0;

std::vector<std::string> MeanNames(const MeasuredHead& head, const std::vector<int32_t>& top_k) {
  std::vector<std::string> names = {head.prefix + "grouped_auc"};
  for (const int32_t k : top_k) {
    names.push_back(NameAtK(GroupedPrefixOf(head) + "recall", k));
    names.push_back(NameAtK(GroupedPrefixOf(head) + "ndcg", k));
  }
  return names;
}

}  // namespace

GroupedMetrics::GroupedMetrics(const MeasuredHead& head, std::vector<int32_t> top_k,
                               Communicator& host_group)
    : top_k_(std::move(top_k)),
      ranks_(host_group),
      parcels_(static_cast<size_t>(kRounds) * host_group.size()),
      means_(MeanNames(head, top_k_)) {}

void GroupedMetrics::Add(uint64_t group, float score, float label, float weight) {
  parcels_[DeriveKey(group, 0) % parcels_.size()].push_back(
      {group, score, std::max(label, 0.0F), weight});
}

MetricValues GroupedMetrics::Reduce() {
  for (int round = 0; round < kRounds; ++round) {
    std::vector<Sample> samples = Collect(round);
    // By every field, so that no sum depends on which ranks the samples came from.
    std::ranges::sort(samples, std::greater(), [](const Sample& sample) {
      return std::tuple(sample.group, sample.score, sample.label, sample.weight);
    });
    for (auto first = samples.begin(); first != samples.end();) {
      const auto end = std::find_if(
          first, samples.end(), [&](const Sample& sample) { return sample.group != first->group; });
      Measure({first, end});
      first = end;
    }
  }
  return means_.Reduce(ranks_);
}

std::vector<GroupedMetrics::Sample> GroupedMetrics::Collect(int round) {
  std::vector<std::string> messages(ranks_.size());
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    const std::vector<Sample> parcel = std::move(parcels_[round * messages.size() + rank]);
    messages[rank] = BytesOfRecords<Sample>(parcel);
  }
  std::vector<Sample> samples;
  for (const std::string& message : ExchangeMessages(ranks_, messages)) {
    AppendRecords(message, samples);
  }
  return samples;
}

void GroupedMetrics::Measure(std::span<const Sample> samples) {
  ties_.clear();
  for (size_t index = 0; index < samples.size(); ++index) {
    const Sample& sample = samples[index];
    if (index == 0 || sample.score != samples[index - 1].score) ties_.push_back({});
    Tie& tie = ties_.back();
    ++tie.count;
    tie.labels += sample.label;
    tie.positive += sample.weight * sample.label;
    tie.negative += sample.weight * (1.0 - sample.label);
  }
  MeasureAuc();
  MeasureTop(samples);
}

void GroupedMetrics::MeasureAuc() {
  double positive = 0;
  double negative = 0;
  double ordered_pairs = 0;
  for (const Tie& tie : ties_) {
    ordered_pairs += tie.negative * (positive + tie.positive / 2);
    positive += tie.positive;
    negative += tie.negative;
  }
  if (positive <= 0 || negative <= 0) return;
  means_.Add(kAucMean, ordered_pairs / (positive * negative), positive + negative);
}

void GroupedMetrics::MeasureTop(std::span<const Sample> samples) {
  double labels = 0;
  double weights = 0;
  best_labels_.clear();
  for (const Sample& sample : samples) {
    labels += sample.label;
    weights += sample.weight;
    if (sample.label > 0) best_labels_.push_back(sample.label);
  }
  if (best_labels_.empty()) return;
  std::ranges::sort(best_labels_, std::greater());
  const double weight = weights / std::ssize(samples);

  size_t mean = kAucMean;
  for (const int64_t k : top_k_) {
    double found = 0;
    double gain = 0;
    TiedRanks ranks;
    for (auto tie = ties_.begin(); tie != ties_.end() && ranks.first < k; ++tie) {
      ranks.count = tie->count;
      found += tie->labels * ranks.ShareWithin(k);
      gain += tie->labels * ranks.DiscountWithin(k);
      ranks.first += tie->count;
    }
    double best_gain = 0;
    for (int64_t rank = 0; rank < std::min<int64_t>(k, std::ssize(best_labels_)); ++rank) {
      best_gain += best_labels_[rank] * TiedRanks{.first = rank}.DiscountWithin(k);
    }
    means_.Add(++mean, found / labels, weight);
    means_.Add(++mean, gain / best_gain, weight);
  }
}

}  // namespace tessera
