#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tessera {

// The most columns, and the most features, that one job may name.
inline constexpr int kMaxColumns = 20'000;

// Throws a SpecError for `field` if the name is empty or overlong.
void CheckColumnName(const std::string& name, const std::string& field);

// `C1..C3` gives C1, C2 and C3, and `C08..C10` keeps its zeros. Any other name gives itself. Throws
// a SpecError for `field` if the name is empty or a broken range.
std::vector<std::string> ExpandRange(const std::string& name, const std::string& field);

// The name that takes the fewest edits to reach from `typed`, whatever the case. `names` must not
// be empty.
std::string NearestName(std::string_view typed, std::span<const std::string> names);

}  // namespace tessera
