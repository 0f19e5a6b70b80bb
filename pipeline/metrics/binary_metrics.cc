#include "pipeline/metrics/binary_metrics.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string_view>

#include "kernels/dtype.h"
#include "pipeline/metrics/record_bytes.h"

namespace tessera {
namespace {

uint32_t OrderedKey(float logit) {
  constexpr uint32_t kSign = 1U << 31;
  const uint32_t bits = BitsOf(logit == 0 ? 0.0F : logit);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

}  // namespace

void BinaryMetrics::Add(float logit, float label, double weight) {
  const Bin bin = {OrderedKey(logit), weight * label, weight * (1.0 - label)};
  const double wide = logit;
  const double softplus = std::max(wide, 0.0) + std::log1p(std::exp(-std::abs(wide)));
  sums_.positive += bin.positive;
  sums_.negative += bin.negative;
  sums_.loss += weight * softplus - bin.positive * wide;
  sums_.probability += weight / (1 + std::exp(-wide));
  bins_.push_back(bin);
  if (bins_.size() >= 2 * max_bins_) Compact();
}

std::map<std::string, double> BinaryMetrics::Reduce(Communicator& host_group) {
  // Pairwise towards rank 0, so that no rank holds more than two ranks' bins.
  const int rank = host_group.rank();
  Compact();
  for (int distance = 1; distance < host_group.size(); distance *= 2) {
    std::vector<std::string> messages(host_group.size());
    if (rank % (2 * distance) == distance) messages[rank - distance] = Serialize();
    for (const std::string& message : ExchangeMessages(host_group, messages)) {
      if (!message.empty()) Merge(message);
    }
  }
  struct Total {
    Sums sums;
    double auc;
  } total = {sums_, Auc()};
  const std::string first = AllGather(host_group, BytesOfRecords<Total>({&total, 1}))[0];
  std::memcpy(static_cast<void*>(&total), first.data(), sizeof(total));

  const Sums& sums = total.sums;
  const double weight = sums.positive + sums.negative;
  std::map<std::string, double> metrics;
  if (weight > 0) metrics["log_loss"] = sums.loss / weight;
  if (sums.positive > 0) metrics["calibration"] = sums.probability / sums.positive;
  if (sums.positive > 0 && sums.negative > 0) {
    const double constant_loss = -sums.positive * std::log(sums.positive / weight) -
                                 sums.negative * std::log(sums.negative / weight);
    metrics["normalized_entropy"] = sums.loss / constant_loss;
    metrics["auc"] = total.auc;
  }
  return metrics;
}

void BinaryMetrics::Compact() {
  std::ranges::sort(bins_, {}, &Bin::key);
  while (true) {
    size_t kept = 0;
    for (Bin bin : bins_) {
      bin.key = bin.key >> sums_.dropped_bits << sums_.dropped_bits;
      if (kept > 0 && bins_[kept - 1].key == bin.key) {
        bins_[kept - 1].positive += bin.positive;
        bins_[kept - 1].negative += bin.negative;
      } else {
        bins_[kept++] = bin;
      }
    }
    bins_.resize(kept);
    if (kept <= max_bins_) return;
    ++sums_.dropped_bits;
  }
}

std::string BinaryMetrics::Serialize() const {
  return BytesOfRecords<Sums>({&sums_, 1}) + BytesOfRecords<Bin>(bins_);
}

void BinaryMetrics::Merge(const std::string& serialized) {
  Sums other;
  std::memcpy(static_cast<void*>(&other), serialized.data(), sizeof(other));
  sums_.positive += other.positive;
  sums_.negative += other.negative;
  sums_.loss += other.loss;
  sums_.probability += other.probability;
  sums_.dropped_bits = std::max(sums_.dropped_bits, other.dropped_bits);
  AppendRecords(std::string_view(serialized).substr(sizeof(other)), bins_);
  Compact();
}

// Not a number unless both classes are present.
double BinaryMetrics::Auc() const {
  double negatives_below = 0;
  double ordered_pairs = 0;
  for (const Bin& bin : bins_) {
    ordered_pairs += bin.positive * (negatives_below + bin.negative / 2);
    negatives_below += bin.negative;
  }
  return ordered_pairs / (sums_.positive * sums_.negative);
}

}  // namespace tessera
