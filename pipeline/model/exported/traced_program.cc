#include "pipeline/model/exported/traced_program.h"

#include <fmt/format.h>

#include <numeric>

namespace tessera {

int64_t TracedValue::Elements(int first_axis) const {
  return std::accumulate(sizes.begin() + first_axis, sizes.end(), int64_t{1}, std::multiplies());
}

std::vector<int64_t> TracedValue::ShapeFor(int64_t rows) const {
  std::vector<int64_t> shape = sizes;
  if (batch_axis) shape[*batch_axis] *= rows;
  return shape;
}

const TracedArgument& TracedCall::Argument(std::string_view argument) const {
  static const TracedArgument kAbsent;
  const auto entry = arguments.find(argument);
  return entry == arguments.end() ? kAbsent : entry->second;
}

std::string TracedCall::ToString() const {
  return place.empty() ? name : fmt::format("{} in {}", name, place);
}

ModuleError DamagedProgram(std::string_view fault) {
  return ModuleError(fmt::format(
      "its program is damaged: {}. Save the module again with tessera.exported.save.", fault));
}

}  // namespace tessera
