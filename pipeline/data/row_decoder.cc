#include "pipeline/data/row_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <new>
#include <stdexcept>

#include "pipeline/data/cell_rules.h"
#include "pipeline/data/input_file.h"

namespace tessera {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

// False for NaN.
bool FitsFloat(double number) {
  return std::abs(number) <= kLargestFloat;
}

bool NeedsHighBits(const IdRule& rule) {
  return rule.table_rows > (int64_t{1} << 32);
}

void RequireUnchanged(const DataFile& file, const InputFile& input) {
  if (input.Stamp() != file.stamp()) {
    throw std::runtime_error(
        "the file has changed since the job started. Leave data files alone while a job reads "
        "them.");
  }
}

}  // namespace

void RowDecoder::Append(const DataFile& file, size_t block, std::span<const RowRange> ranges,
                        Rows& rows) {
  size_t count = 0;
  for (const RowRange& range : ranges) {
    count += range.size();
  }
  try {
    const InputFile input(file.path());
    RequireUnchanged(file, input);
    const std::unique_ptr<Selection> selection = file.Select(input, block, ranges);
    Decode({file, *selection, rows, rows.size(), count});
    RequireUnchanged(file, input);
  } catch (const std::bad_alloc&) {
    throw std::runtime_error(fmt::format("{}: ran out of memory while decoding.", file.path()));
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", file.path(), error.what()));
  }
}

void RowDecoder::Decode(const Task& task) {
  Rows& rows = task.rows;
  const size_t size = task.first + task.count;
  rows.labels.resize(size);
  rows.weights.resize(size, 1.0F);
  rows.dense.resize(size * rows.dense_width);
  if (!rows.notes.empty()) {
    rows.notes.resize(size);
  }

  for (const RaggedRow& ragged : task.selection.ragged_rows()) {
    Reject(task, ragged.row,
           {.fault = Fault::kCellCount,
            .found = std::to_string(ragged.cells),
            .expected = ragged.expected_cells});
  }
  DecodeBounded(task, recipe_.label, 1, Fault::kLabel, rows.labels);
  if (recipe_.weight) {
    DecodeBounded(task, *recipe_.weight, kLargestFloat, Fault::kSampleWeight, rows.weights);
  }
  for (size_t feature = 0; feature < recipe_.dense.size(); ++feature) {
    DecodeDense(task, feature);
  }
  for (size_t feature = 0; feature < recipe_.sparse.size(); ++feature) {
    DecodeSparse(task, recipe_.sparse[feature], rows.sparse[feature]);
  }
}

void RowDecoder::ReadCells(const Task& task, size_t column, Cells& cells) const {
  task.selection.Read(column, cells);
  if (const std::string& separator = recipe_.columns[column].separator; !separator.empty()) {
    SplitText(cells, separator);
  }
}

void RowDecoder::ReadNumbers(const Task& task, size_t column) {
  ReadCells(task, column, number_cells_);
  ToNumbers(number_cells_, numbers_);
  Spread(number_cells_, std::numeric_limits<double>::quiet_NaN(), numbers_, spare_numbers_);
}

void RowDecoder::DecodeBounded(const Task& task, size_t column, double most, Fault fault,
                               std::vector<float>& out) {
  ReadNumbers(task, column);
  for (size_t row = 0; row < task.count; ++row) {
    if (numbers_[row] >= 0 && numbers_[row] <= most) [[likely]] {
      out[task.first + row] = static_cast<float>(numbers_[row]);
    } else {
      RejectItem(task, row, fault, column, number_cells_, row);
    }
  }
}

void RowDecoder::DecodeDense(const Task& task, size_t feature) {
  const DenseRecipe& recipe = recipe_.dense[feature];
  ReadCells(task, recipe.column, number_cells_);
  ToNumbers(number_cells_, numbers_);
  for (double& number : numbers_) {
    number = std::isnan(number) ? 0 : number;
  }
  double of_null = 0;
  for (const NumberTransform& transform : recipe.transforms) {
    Apply(transform, numbers_);
    Apply(transform, {&of_null, 1});
  }
  Spread(number_cells_, of_null, numbers_, spare_numbers_);

  const size_t width = task.rows.dense_width;
  float* out = &task.rows.dense[task.first * width + feature];
  for (size_t row = 0; row < task.count; ++row) {
    const double number = numbers_[row];
    if (FitsFloat(number)) [[likely]] {
      out[row * width] = static_cast<float>(number);
    } else {
      const Fault fault = std::isfinite(number) ? Fault::kTooLarge : Fault::kNotANumber;
      RejectItem(task, row, fault, recipe.column, number_cells_, row);
    }
  }
}

void RowDecoder::DecodeSparse(const Task& task, const SparseRecipe& feature, Bags& bags) {
  ReadCells(task, feature.column, id_cells_);
  ToIdCodes(id_cells_, feature.rule, codes_);
  Spread(id_cells_, kNoId, codes_, spare_codes_);
  if (bags.ids.size() + codes_.size() > std::numeric_limits<int32_t>::max()) {
    throw std::runtime_error(
        fmt::format("neighbouring rows of column \"{}\" hold over 2^31 ids. Shorten the lists.",
                    recipe_.columns[feature.column].name));
  }
  if (feature.weights) {
    ReadNumbers(task, *feature.weights);
  }
  if (AppendAllBags(task, feature, bags)) {
    return;
  }
  for (size_t row = 0; row < task.count; ++row) {
    AppendBag(task, feature, row, bags);
    bags.offsets.push_back(bags.ids.size());
  }
}

bool RowDecoder::AppendAllBags(const Task& task, const SparseRecipe& feature, Bags& bags) {
  int64_t all_bits = 0;
  for (const int64_t code : codes_) {
    all_bits |= code;
  }
  if (all_bits < 0 || NeedsHighBits(feature.rule)) {
    return false;
  }
  if (feature.weights) {
    if (id_cells_.offsets != number_cells_.offsets || !std::ranges::all_of(numbers_, FitsFloat)) {
      return false;
    }
    bags.weights.insert(bags.weights.end(), numbers_.begin(), numbers_.end());
  }
  const uint32_t base = bags.ids.size();
  bags.ids.insert(bags.ids.end(), codes_.begin(), codes_.end());
  bags.offsets.resize(task.first + task.count + 1);
  for (size_t row = 1; row <= task.count; ++row) {
    bags.offsets[task.first + row] = base + id_cells_.FirstItem(row);
  }
  return true;
}

void RowDecoder::AppendBag(const Task& task, const SparseRecipe& feature, size_t row, Bags& bags) {
  const size_t begin = id_cells_.FirstItem(row);
  const size_t length = id_cells_.FirstItem(row + 1) - begin;
  const size_t first_weight = feature.weights ? number_cells_.FirstItem(row) : 0;
  if (feature.weights && number_cells_.FirstItem(row + 1) - first_weight != length) {
    Reject(task, row,
           {.fault = Fault::kIdWeightCount,
            .column = &recipe_.columns[*feature.weights].name,
            .found = std::to_string(number_cells_.FirstItem(row + 1) - first_weight),
            .expected = static_cast<int64_t>(length)});
    return;
  }
  for (size_t index = 0; index < length; ++index) {
    int64_t code = codes_[begin + index];
    if (code == kNoId) {
      continue;
    }
    if (code == kDroppedId) {
      ++NoteOf(task, row).dropped_ids;
      continue;
    }
    if (code <= kWrappedId) {
      ++NoteOf(task, row).wrapped_ids;
      code = kWrappedId - code;
    } else if (code < 0) {
      RejectItem(task, row, code == kNotAnId ? Fault::kNotAnId : Fault::kIdOutOfRange,
                 feature.column, id_cells_, begin + index, feature.rule.table_rows);
      return;
    }
    if (feature.weights) {
      const size_t item = first_weight + index;
      if (!FitsFloat(numbers_[item])) {
        RejectItem(task, row, Fault::kIdWeight, *feature.weights, number_cells_, item);
        return;
      }
      bags.weights.push_back(static_cast<float>(numbers_[item]));
    }
    bags.ids.push_back(static_cast<uint32_t>(code));
    if (NeedsHighBits(feature.rule)) {
      bags.high_bits.push_back(code >> 32);
    }
  }
}

RowNote& RowDecoder::NoteOf(const Task& task, size_t row) {
  task.rows.notes.resize(task.rows.size());
  return task.rows.notes[task.first + row];
}

void RowDecoder::Reject(const Task& task, size_t row, BadRow bad) {
  RowNote& note = NoteOf(task, row);
  if (note.bad_row == RowNote::kGood) {
    note.bad_row = static_cast<int32_t>(task.rows.bad_rows.size());
    bad.file = &task.file;
    bad.place = task.selection.PlaceOf(row);
    task.rows.bad_rows.push_back(std::move(bad));
  }
}

void RowDecoder::RejectItem(const Task& task, size_t row, Fault fault, size_t column,
                            const Cells& cells, size_t item, int64_t expected) const {
  Reject(task, row,
         {.fault = fault,
          .column = &recipe_.columns[column].name,
          .found = Excerpt(cells, item),
          .expected = expected});
}

}  // namespace tessera
