#include "pipeline/data/data_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <stdexcept>

#include "pipeline/data/cell_rules.h"

namespace tessera {
namespace {

// Levenshtein's, ignoring case.
size_t EditDistance(std::string_view from, std::string_view to) {
  const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t index = 0; index < to.size(); ++index) {
      const size_t replaced = diagonal + (lower(letter) == lower(to[index]) ? 0 : 1);
      diagonal = costs[index + 1];
      costs[index + 1] = std::min({replaced, diagonal + 1, costs[index] + 1});
    }
  }
  return costs.back();
}

}  // namespace

size_t FindColumn(std::span<const std::string> names, const ColumnUse& use,
                  std::string_view remedy) {
  const std::string& name = use.name;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    const auto nearest = std::ranges::min_element(
        names, {}, [&](const std::string& other) { return EditDistance(name, other); });
    const std::string hint = names.empty() ? "" : "; the nearest name is " + Excerpt(*nearest);
    const std::string path = use.needed_by.empty() ? "" : " It is needed by " + use.needed_by + ".";
    throw std::runtime_error(
        fmt::format("there is no column \"{}\"{}. {}{}", name, hint, remedy, path));
  }
  if (std::find(found + 1, names.end(), name) != names.end()) {
    throw std::runtime_error(fmt::format("two columns are named \"{}\". Rename one.", name));
  }
  return found - names.begin();
}

}  // namespace tessera
