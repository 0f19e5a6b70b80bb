#include "pipeline/metrics/weighted_means.h"

#include <utility>

#include "pipeline/metrics/record_bytes.h"

namespace tessera {

WeightedMeans::WeightedMeans(std::vector<std::string> names)
    : names_(std::move(names)), sums_(names_.size()) {}

MetricValues WeightedMeans::Reduce(Communicator& host_group) const {
  std::vector<Sums> totals(sums_.size());
  for (const std::string& message : AllGather(host_group, BytesOfRecords<Sums>(sums_))) {
    std::vector<Sums> shares;
    AppendRecords(message, shares);
    for (size_t mean = 0; mean < totals.size(); ++mean) {
      totals[mean].values += shares[mean].values;
      totals[mean].weights += shares[mean].weights;
    }
  }
  MetricValues means;
  for (size_t mean = 0; mean < totals.size(); ++mean) {
    if (totals[mean].weights > 0) means[names_[mean]] = totals[mean].values / totals[mean].weights;
  }
  return means;
}

}  // namespace tessera
