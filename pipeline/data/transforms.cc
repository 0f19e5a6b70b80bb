#include "pipeline/data/transforms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "pipeline/data/token.h"
#include "pipeline/data/vocabulary.h"

namespace tessera {
namespace {

double OrZero(double number) {
  return std::isnan(number) ? 0 : number;
}

double Log1pOf(double number) {
  // From here on, log(1 + x) is exact far beyond a float's digits, and much the faster.
  constexpr double kLogSuffices = 1e-4;
  return number >= kLogSuffices ? std::log(1 + number) : std::log1p(number);
}

void Run(const op::Log1p& /*operation*/, Items& items) {
  // Most inputs are small counts.
  constexpr int kCounts = 2048;
  static const auto of_count = [] {
    std::array<double, kCounts> results{};
    for (int count = 0; count < kCounts; ++count) {
      results[count] = Log1pOf(count);
    }
    return results;
  }();
  for (double& number : items.numbers) {
    number = number > 0 ? number : 0;
  }
  for (double& number : items.numbers) {
    const auto count = static_cast<int>(std::min<double>(number, kCounts - 1));
    number = count == number ? of_count[count] : Log1pOf(number);
  }
}

void Run(const op::Standardize& operation, Items& items) {
  for (double& number : items.numbers) {
    number = (OrZero(number) - operation.mean) / operation.deviation;
  }
}

void Run(const op::ClampNumbers& operation, Items& items) {
  for (double& number : items.numbers) {
    number = std::clamp(OrZero(number), operation.least, operation.most);
  }
}

// `values` are the items' ids or their numbers.
template <typename Value>
void FillEmptyBags(Value filler, std::vector<Value>& values, Items& items) {
  std::vector<int64_t>& offsets = items.offsets;
  if (std::ranges::adjacent_find(offsets) == offsets.end()) {
    return;
  }
  std::vector<Value> filled;
  std::vector<int32_t> positions;
  filled.reserve(values.size() + offsets.size());
  positions.reserve(filled.capacity());
  int64_t begin = 0;
  for (int64_t& offset : std::span(offsets).subspan(1)) {
    if (begin == offset) {
      filled.push_back(filler);
      positions.push_back(Items::kFilledIn);
    }
    for (int64_t item = begin; item < offset; ++item) {
      filled.push_back(values[item]);
      positions.push_back(items.PositionOf(item, begin));
    }
    begin = std::exchange(offset, std::ssize(filled));
  }
  values = std::move(filled);
  items.positions = std::move(positions);
}

void Run(const op::FillNumbers& operation, Items& items) {
  for (double& number : items.numbers) {
    number = std::isnan(number) ? operation.value : number;
  }
  FillEmptyBags(operation.value, items.numbers, items);
}

void Run(const op::FillIds& operation, Items& items) {
  FillEmptyBags(operation.value, items.ids, items);
}

void Run(const op::CloseGaps& /*operation*/, Items& items) {
  if (std::ranges::find(items.ids, kNoId) != items.ids.end()) {
    KeepIds(items, [](int64_t, int64_t, int64_t, int64_t id) { return id != kNoId; });
  }
}

void Run(const op::Bucketize& operation, Items& items) {
  const std::vector<double>& boundaries = operation.boundaries;
  if (items.offsets.empty()) {
    items.offsets.resize(items.numbers.size() + 1);
    std::iota(items.offsets.begin(), items.offsets.end(), 0);
  }
  items.ids.resize(items.numbers.size());
  std::ranges::transform(items.numbers, items.ids.begin(), [&](double number) -> int64_t {
    return std::isnan(number) ? kNoId
                              : std::ranges::upper_bound(boundaries, number) - boundaries.begin();
  });
  items.numbers.clear();
  Run(op::CloseGaps(), items);
}

void Run(const op::ClampIds& operation, Items& items) {
  for (int64_t& id : items.ids) {
    id = std::clamp(id, operation.least, operation.most);
  }
}

void Run(const op::Truncate& operation, Items& items) {
  KeepIds(items, [operation](int64_t, int64_t index, int64_t length, int64_t) {
    return (operation.keeps_last ? length - 1 - index : index) < operation.max_length;
  });
}

void Run(const op::Tokenize& /*operation*/, Items& items) {
  for (int64_t& id : items.ids) {
    id = TokenOf(id);
  }
}

void Run(const op::LookUp& operation, Items& items) {
  for (int64_t& id : items.ids) {
    id = operation.vocabulary->Find(id);
  }
}

int64_t CountCombinations(std::span<const Items* const> inputs, size_t row) {
  // Keeps the product, and the counter that it goes to, from overflowing.
  constexpr int64_t kMostCounted = int64_t{1} << 31;
  int64_t count = 1;
  for (const Items* input : inputs) {
    count = std::min(kMostCounted, count * (input->offsets[row + 1] - input->offsets[row]));
  }
  return count;
}

// Counts on like an odometer. `items` has one index for each input.
void NextCombination(std::span<const Items* const> inputs, size_t row, std::span<int64_t> items) {
  for (size_t input = inputs.size(); input-- > 0;) {
    if (++items[input] < inputs[input]->offsets[row + 1]) {
      return;
    }
    items[input] = inputs[input]->offsets[row];
  }
}

}  // namespace

void Apply(const ItemOperation& operation, Items& items) {
  std::visit([&](const auto& kind) { Run(kind, items); }, operation);
}

int64_t Cross(std::span<const Items* const> inputs, Items& out) {
  out.offsets.assign(1, 0);
  out.ids.clear();
  out.positions.clear();
  int64_t left_out = 0;
  std::vector<int64_t> items(inputs.size());
  std::vector<int64_t> tokens(inputs.size());
  for (size_t row = 0; row + 1 < inputs.front()->offsets.size(); ++row) {
    const int64_t count = CountCombinations(inputs, row);
    const int64_t kept = std::min(count, kMostCombinations);
    left_out += count - kept;
    for (size_t input = 0; input < inputs.size(); ++input) {
      items[input] = inputs[input]->offsets[row];
    }
    for (int64_t combination = 0; combination < kept; ++combination) {
      for (size_t input = 0; input < inputs.size(); ++input) {
        tokens[input] = inputs[input]->ids[items[input]];
      }
      out.ids.push_back(CombineTokens(tokens));
      NextCombination(inputs, row, items);
    }
    out.offsets.push_back(std::ssize(out.ids));
  }
  return left_out;
}

}  // namespace tessera
