#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

using MetricValues = std::map<std::string, double>;

// Named weighted means, over all ranks' terms.
class WeightedMeans {
 public:
  explicit WeightedMeans(std::vector<std::string> names);

  // `mean` is an index into the names.
  void Add(size_t mean, double value, double weight) {
    sums_[mean].values += weight * value;
    sums_[mean].weights += weight;
  }

  // Every rank calls it, and gets the same. A mean without any weight is absent.
  MetricValues Reduce(Communicator& host_group) const;

 private:
  struct Sums {
    double values = 0;
    double weights = 0;
  };

  std::vector<std::string> names_;
  std::vector<Sums> sums_;
};

}  // namespace tessera
