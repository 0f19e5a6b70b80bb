#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

// Weighted metrics of a binary classifier, in bounded memory.
//
// AUC counts tied logits as half right. It is exact up to `max_bins` distinct logits. Beyond that,
// logits lose as few low bits as it takes to fit, which does not depend on how the samples were
// spread over ranks; the error is at most half the share of pairs that became ties.
class BinaryMetrics {
 public:
  explicit BinaryMetrics(size_t max_bins = size_t{1} << 20) : max_bins_(max_bins) {}

  void Add(float logit, float label, double weight);

  // Every rank calls it once, and gets the metrics of all ranks' samples: auc, log_loss,
  // normalized_entropy and calibration. One that the samples leave undefined is absent.
  std::map<std::string, double> Reduce(Communicator& host_group);

 private:
  struct Bin {
    uint64_t key = 0;  // Ordered like the logits in it.
    double positive = 0;
    double negative = 0;
  };

  struct Sums {
    double positive = 0;
    double negative = 0;
    double loss = 0;
    double probability = 0;
    int64_t dropped_bits = 0;
  };

  void Compact();
  std::string Serialize() const;
  void Merge(const std::string& serialized);
  double Auc() const;

  size_t max_bins_;
  Sums sums_;
  std::vector<Bin> bins_;  // Sorted and distinct only after Compact.
};

}  // namespace tessera
