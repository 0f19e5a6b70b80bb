#include "pipeline/data/rows.h"

#include <algorithm>
#include <cstring>

namespace tessera {
namespace {

// Makes room for `size` elements that will all be overwritten. Unlike resize, it neither copies
// the old ones nor doubles the capacity.
template <typename T>
void Refit(std::vector<T>& vector, size_t size) {
  if (size > vector.capacity()) {
    vector = std::vector<T>();
    vector.reserve(size + size / 16);
  }
  vector.resize(size);
}

// For rows of `width` elements each.
template <typename T>
void GatherFixed(const std::vector<T>& from, size_t width, std::span<const uint32_t> picks,
                 std::vector<T>& to) {
  Refit(to, from.empty() ? 0 : picks.size() * width);
  if (to.empty()) {
    return;
  }
  if (width == 1) {
    std::ranges::transform(picks, to.begin(), [&](uint32_t pick) { return from[pick]; });
    return;
  }
  for (size_t row = 0; row < picks.size(); ++row) {
    std::memcpy(&to[row * width], &from[picks[row] * width], width * sizeof(T));
  }
}

template <typename T>
void GatherRagged(const std::vector<T>& from, const std::vector<uint32_t>& from_offsets,
                  std::span<const uint32_t> picks, const std::vector<uint32_t>& to_offsets,
                  std::vector<T>& to) {
  // Copying a constant count is one instruction and no branch. The next bag overwrites the excess.
  constexpr size_t kShortBag = 8;
  Refit(to, from.empty() ? 0 : to_offsets.back());
  if (to.empty()) {
    return;
  }
  for (size_t row = 0; row < picks.size(); ++row) {
    const size_t source = from_offsets[picks[row]];
    const size_t target = to_offsets[row];
    const size_t length = to_offsets[row + 1] - target;
    if (length <= kShortBag && source + kShortBag <= from.size() &&
        target + kShortBag <= to.size()) {
      std::memcpy(to.data() + target, from.data() + source, kShortBag * sizeof(T));
    } else {
      std::memcpy(to.data() + target, from.data() + source, length * sizeof(T));
    }
  }
}

bool AllHaveLength(const std::vector<uint32_t>& offsets, uint32_t length) {
  uint32_t differences = 0;
  for (size_t row = 1; row < offsets.size(); ++row) {
    differences |= (offsets[row] - offsets[row - 1]) ^ length;
  }
  return differences == 0;
}

void GatherBags(const Bags& from, std::span<const uint32_t> picks, Bags& to) {
  Refit(to.offsets, picks.size() + 1);
  const uint32_t length = from.offsets[1];
  if (AllHaveLength(from.offsets, length)) {
    for (size_t row = 0; row <= picks.size(); ++row) {
      to.offsets[row] = row * length;
    }
    GatherFixed(from.ids, length, picks, to.ids);
    GatherFixed(from.high_bits, length, picks, to.high_bits);
    GatherFixed(from.weights, length, picks, to.weights);
    return;
  }
  uint32_t total = 0;
  for (size_t row = 0; row < picks.size(); ++row) {
    total += from.offsets[picks[row] + 1] - from.offsets[picks[row]];
    to.offsets[row + 1] = total;
  }
  GatherRagged(from.ids, from.offsets, picks, to.offsets, to.ids);
  GatherRagged(from.high_bits, from.offsets, picks, to.offsets, to.high_bits);
  GatherRagged(from.weights, from.offsets, picks, to.offsets, to.weights);
}

template <typename From, typename To>
void AppendRun(const std::vector<From>& from, size_t begin, size_t end, std::vector<To>& to) {
  to.insert(to.end(), from.begin() + begin, from.begin() + end);
}

void AppendBags(const Bags& bags, RowRange range, Jagged& jagged) {
  const size_t begin = bags.offsets[range.begin];
  const size_t end = bags.offsets[range.end];
  const int64_t shift = std::ssize(jagged.values) - static_cast<int64_t>(begin);
  AppendRun(bags.offsets, range.begin + 1, range.end + 1, jagged.offsets);
  for (int64_t& offset : std::span(jagged.offsets).last(range.size())) {
    offset += shift;
  }
  AppendRun(bags.ids, begin, end, jagged.values);
  if (!bags.high_bits.empty()) {
    for (size_t item = begin; item < end; ++item) {
      jagged.values[item + shift] |= int64_t{bags.high_bits[item]} << 32;
    }
  }
  if (!bags.weights.empty()) {
    AppendRun(bags.weights, begin, end, jagged.weights);
  }
}

void AppendGoodRows(const Rows& rows, RowRange range, Batch& batch, std::span<Jagged> sparse) {
  AppendRun(rows.dense, range.begin * rows.dense_width, range.end * rows.dense_width, batch.dense);
  AppendRun(rows.labels, range.begin, range.end, batch.labels);
  AppendRun(rows.weights, range.begin, range.end, batch.weights);
  for (size_t feature = 0; feature < sparse.size(); ++feature) {
    AppendBags(rows.sparse[feature], range, sparse[feature]);
  }
}

void AppendBadRow(const BadRow& bad, size_t dense_width, Batch& batch, std::span<Jagged> sparse) {
  if (batch.bad_rows++ == 0) {
    batch.first_bad_row = Describe(bad);
  }
  batch.dense.insert(batch.dense.end(), dense_width, 0.0F);
  batch.labels.push_back(0);
  batch.weights.push_back(0);
  for (Jagged& jagged : sparse) {
    jagged.offsets.push_back(std::ssize(jagged.values));
  }
}

}  // namespace

void Rows::Clear(const Recipe& recipe) {
  dense_width = recipe.dense.size();
  dense.clear();
  labels.clear();
  weights.clear();
  sparse.resize(recipe.sparse.size());
  for (Bags& bags : sparse) {
    bags.offsets.assign(1, 0);
    bags.ids.clear();
    bags.high_bits.clear();
    bags.weights.clear();
  }
  notes.clear();
  bad_rows.clear();
}

int64_t FixedRowBytes(const Recipe& recipe) {
  constexpr int64_t kLabelWeightAndPick = 3;
  return kItemBytes * (kLabelWeightAndPick + std::ssize(recipe.dense) + std::ssize(recipe.sparse));
}

void Gather(const Rows& from, std::span<const uint32_t> picks, Rows& to) {
  to.dense_width = from.dense_width;
  GatherFixed(from.dense, from.dense_width, picks, to.dense);
  GatherFixed(from.labels, 1, picks, to.labels);
  GatherFixed(from.weights, 1, picks, to.weights);
  to.sparse.resize(from.sparse.size());
  for (size_t feature = 0; feature < from.sparse.size(); ++feature) {
    GatherBags(from.sparse[feature], picks, to.sparse[feature]);
  }
  GatherFixed(from.notes, 1, picks, to.notes);
  to.bad_rows.clear();
  for (RowNote& note : to.notes) {
    if (note.bad_row != RowNote::kGood) {
      to.bad_rows.push_back(from.bad_rows[note.bad_row]);
      note.bad_row = static_cast<int32_t>(to.bad_rows.size()) - 1;
    }
  }
}

void AppendToBatch(const Rows& rows, RowRange range, Batch& batch, std::span<Jagged> sparse) {
  batch.size += range.size();
  int64_t first_good = range.begin;
  if (!rows.notes.empty()) {
    for (int64_t row = range.begin; row < range.end; ++row) {
      const RowNote& note = rows.notes[row];
      if (note.bad_row == RowNote::kGood) {
        batch.dropped_ids += note.dropped_ids;
        batch.wrapped_ids += note.wrapped_ids;
        continue;
      }
      AppendGoodRows(rows, {first_good, row}, batch, sparse);
      AppendBadRow(rows.bad_rows[note.bad_row], rows.dense_width, batch, sparse);
      first_good = row + 1;
    }
  }
  AppendGoodRows(rows, {first_good, range.end}, batch, sparse);
}

}  // namespace tessera
