#include "pipeline/train/checkpoint/carry_over.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <string>
#include <utility>

namespace tessera {
namespace {

// An axis without labels is one run, which only an axis of the same size matches.
ColumnLabels RunsOf(const LabelledParameter& parameter, size_t axis) {
  const bool has_labels = axis < parameter.axes.size() && !parameter.axes[axis].empty();
  return has_labels ? parameter.axes[axis] : ColumnLabels{{"", parameter.shape[axis]}};
}

}  // namespace

std::optional<CarryOver> CarryOver::Between(const LabelledParameter& saved,
                                            const LabelledParameter& now) {
  if (saved.shape.size() != now.shape.size()) return std::nullopt;
  CarryOver carry;
  carry.saved_shape_ = saved.shape;
  for (size_t axis = 0; axis < now.shape.size(); ++axis) {
    std::map<std::pair<std::string, int64_t>, int64_t> starts;
    int64_t start = 0;
    for (const auto& [label, width] : RunsOf(saved, axis)) {
      starts[{label, width}] = std::exchange(start, start + width);
    }
    std::vector<int64_t>& sources = carry.sources_.emplace_back();
    for (const auto& [label, width] : RunsOf(now, axis)) {
      sources.resize(sources.size() + width, kNew);
      const auto found = starts.find({label, width});
      if (found != starts.end()) std::iota(sources.end() - width, sources.end(), found->second);
    }
  }
  return carry.carried() > 0 ? std::optional(carry) : std::nullopt;
}

bool CarryOver::is_identity() const {
  for (size_t axis = 0; axis < sources_.size(); ++axis) {
    const auto same = std::views::iota(int64_t{0}, saved_shape_[axis]);
    if (!std::ranges::equal(sources_[axis], same)) return false;
  }
  return true;
}

int64_t CarryOver::carried() const {
  int64_t elements = 1;
  for (const std::vector<int64_t>& sources : sources_) {
    elements *= std::ssize(sources) - std::ranges::count(sources, kNew);
  }
  return elements;
}

void CarryOver::Apply(std::span<const float> saved, int64_t first, std::span<float> values) const {
  for (int64_t offset = 0; offset < std::ssize(values); ++offset) {
    int64_t rest = first + offset;
    int64_t source = 0;
    int64_t stride = 1;
    bool is_new = false;
    for (size_t axis = sources_.size(); axis-- > 0;) {
      const int64_t index = sources_[axis][rest % std::ssize(sources_[axis])];
      is_new = is_new || index == kNew;
      source += index * stride;
      rest /= std::ssize(sources_[axis]);
      stride *= saved_shape_[axis];
    }
    values[offset] = is_new ? 0 : saved[source];
  }
}

}  // namespace tessera
