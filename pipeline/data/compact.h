#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tessera {

// Whether 32 bits hold all of them exactly.
inline bool FitsNarrow(std::span<const int64_t> ids) {
  int64_t all_bits = 0;
  for (const int64_t id : ids) {
    all_bits |= id;
  }
  return all_bits >> 32 == 0;
}

// NaN fits.
inline bool FitsNarrow(std::span<const double> numbers) {
  int64_t misfits = 0;
  for (const double number : numbers) {
    const double rounded = static_cast<float>(number);
    misfits += rounded < number || rounded > number ? 1 : 0;
  }
  return misfits == 0;
}

// Values that take 4 bytes each until one needs 8, so that twice the rows can be mixed. At most one
// of the two vectors is in use.
template <typename Narrow, typename Wide>
struct Compact {
  std::vector<Narrow> narrow;
  std::vector<Wide> wide;
  bool is_wide = false;

  size_t size() const { return narrow.size() + wide.size(); }

  void Clear() {
    narrow.clear();
    wide.clear();
    is_wide = false;
  }

  // Makes sure that `values` can be stored without loss.
  void Admit(std::span<const Wide> values) {
    if (is_wide || FitsNarrow(values)) {
      return;
    }
    wide.assign(narrow.begin(), narrow.end());
    narrow = std::vector<Narrow>();
    is_wide = true;
  }

  // Calls `visit` with the vector in use.
  template <typename Visitor>
  void Visit(Visitor visit) {
    is_wide ? visit(wide) : visit(narrow);
  }
  template <typename Visitor>
  void Visit(Visitor visit) const {
    is_wide ? visit(wide) : visit(narrow);
  }

  // Rounds what was not admitted.
  void Append(std::span<const Wide> values) {
    Visit([&](auto& stored) { stored.insert(stored.end(), values.begin(), values.end()); });
  }
};

using CompactIds = Compact<uint32_t, int64_t>;
using CompactNumbers = Compact<float, double>;

}  // namespace tessera
