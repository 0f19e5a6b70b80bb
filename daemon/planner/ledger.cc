#include "daemon/planner/ledger.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace tessera {

double ExcessOf(double fill) {
  constexpr double kFullest = 0.9;
  return fill <= kFullest ? 0 : std::ceil(100 * (fill - kFullest));
}

Burden::Bytes TotalsOf(const RankBytes& bytes) {
  return {.host = bytes.host.Sum(), .gpu = bytes.gpu.Sum()};
}

Ledger::Ledger(const ReplicaGrid& grid, Burden::Bytes fixed)
    : grid_(grid), loads_(grid.places()), lightest_first_(grid.places()), common_bytes_(fixed) {
  std::iota(lightest_first_.begin(), lightest_first_.end(), 0);
  for (const MemoryBudget& memory : grid.hardware().memories) {
    owned_bytes_.push_back(-BytesCountedTwice(memory));
  }
}

void Ledger::Add(const Burden& burden) {
  common_bytes_.host += burden.common_bytes.host;
  common_bytes_.gpu += burden.common_bytes.gpu;
  std::vector<bool> has_changed(loads_.size());
  for (const Burden::Share& share : burden.owners) {
    has_changed[share.place] = true;
    loads_[share.place] += share.load;
    total_load_ += share.load;
    for (const auto& [memory, ranks] : grid_.DrawsOf(share.place)) {
      owned_bytes_[memory] += ranks * share.bytes.in(grid_.hardware().memories[memory].is_gpu);
    }
  }

  const auto key = [this](int place) { return std::pair(loads_[place], place); };
  const auto changed = std::ranges::stable_partition(
      lightest_first_, [&](int place) -> bool { return !has_changed[place]; });
  std::ranges::sort(changed, {}, key);
  std::ranges::inplace_merge(lightest_first_, changed.begin(), {}, key);
}

double Ledger::ExcessWith(const Burden& burden) const {
  const std::vector<MemoryBudget>& memories = grid_.hardware().memories;
  const auto fill_with = [&](int memory, double owned) {
    const double common = burden.common_bytes.in(memories[memory].is_gpu);
    return Fill(memory, owned + common * std::ssize(memories[memory].ranks));
  };
  std::map<int, double> added;
  for (const Burden::Share& share : burden.owners) {
    for (const auto& [memory, ranks] : grid_.DrawsOf(share.place)) {
      added[memory] += ranks * share.bytes.in(memories[memory].is_gpu);
    }
  }
  double fullest = 0;
  for (const auto& [memory, bytes] : added) {
    fullest = std::max(fullest, fill_with(memory, bytes));
  }
  // What a cut table gives the other ranks is small, but a copy is nothing else.
  for (int memory = 0; burden.owners.empty() && memory < std::ssize(memories); ++memory) {
    fullest = std::max(fullest, fill_with(memory, 0));
  }
  return ExcessOf(fullest);
}

std::vector<int> Ledger::Lightest(PlaceRange among, int count, Burden::Bytes bytes) const {
  std::vector<int> chosen;
  std::vector<std::tuple<double, double, int>> crowded;
  for (const int place : lightest_first_) {
    if (std::ssize(chosen) == count) break;
    if (place < among.begin || place >= among.end) continue;
    if (const double excess = ExcessOf(FillAt(place, bytes)); excess > 0) {
      crowded.emplace_back(excess, loads_[place], place);
    } else {
      chosen.push_back(place);
    }
  }
  const int64_t missing = count - std::ssize(chosen);
  std::ranges::partial_sort(crowded, crowded.begin() + missing);
  for (const auto& [excess, load, place] : std::span(crowded).first(missing)) {
    chosen.push_back(place);
  }
  std::ranges::sort(chosen);
  return chosen;
}

std::vector<PlaceRange> Ledger::LightestHosts(std::span<const PlaceRange> hosts, int count,
                                              double load, Burden::Bytes bytes) const {
  std::vector<std::tuple<double, double, size_t>> ranking;
  ranking.reserve(hosts.size());
  for (size_t index = 0; index < hosts.size(); ++index) {
    const PlaceRange host = hosts[index];
    const double parts = count * host.size();
    const double sum =
        std::accumulate(loads_.begin() + host.begin, loads_.begin() + host.end, load / count);
    double fullest = 0;
    for (int place = host.begin; place < host.end; ++place) {
      fullest = std::max(fullest, FillAt(place, {bytes.host / parts, bytes.gpu / parts}));
    }
    ranking.emplace_back(ExcessOf(fullest), sum / host.size(), index);
  }
  std::ranges::partial_sort(ranking, ranking.begin() + count);

  std::vector<PlaceRange> chosen;
  for (const auto& [excess, mean_load, index] : std::span(ranking).first(count)) {
    chosen.push_back(hosts[index]);
  }
  std::ranges::sort(chosen, {}, &PlaceRange::begin);
  return chosen;
}

double Ledger::Fill(int memory, double added) const {
  const MemoryBudget& budget = grid_.hardware().memories[memory];
  const double common = common_bytes_.in(budget.is_gpu) * std::ssize(budget.ranks);
  return (owned_bytes_[memory] + common + added) / budget.total_bytes;
}

double Ledger::FillAt(int place, Burden::Bytes added) const {
  double fullest = 0;
  for (const auto& [memory, ranks] : grid_.DrawsOf(place)) {
    const bool is_gpu = grid_.hardware().memories[memory].is_gpu;
    fullest = std::max(fullest, Fill(memory, ranks * added.in(is_gpu)));
  }
  return fullest;
}

}  // namespace tessera
