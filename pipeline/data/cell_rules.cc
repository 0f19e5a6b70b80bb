#include "pipeline/data/cell_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <limits>
#include <optional>

#include "pipeline/data/token.h"

namespace tessera {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::infinity();

// Holds every signed and unsigned 64-bit id.
using WideId = __int128_t;

// Takes off what from_chars refuses around a number.
std::string_view Bare(std::string_view text) {
  text = Trimmed(text);
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') {
    text.remove_prefix(1);
  }
  return text;
}

template <std::integral Number>
bool ParseAll(std::string_view text, Number& number) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size();
}

double NumberOf(std::integral auto value, NumberStyle /*style*/) {
  return static_cast<double>(value);
}

double NumberOf(std::floating_point auto value, NumberStyle /*style*/) {
  return std::isinf(value) ? kNotANumber : value;
}

double NumberOf(std::string_view text, NumberStyle style) {
  return ParseNumber(text, style);
}

// For one table, an id outside it becomes the least such id with the same remainder.
int64_t CodeOutOfRange(WideId id, int64_t table_rows) {
  if (table_rows == 0) {
    return static_cast<int64_t>(
        std::clamp<WideId>(id, kNotAnId + 1, std::numeric_limits<int64_t>::max()));
  }
  const auto remainder = static_cast<int64_t>(id % table_rows);
  return table_rows + (remainder < 0 ? remainder + table_rows : remainder);
}

int64_t RowCode(std::integral auto id, int64_t table_rows) {
  if (static_cast<uint64_t>(id) < static_cast<uint64_t>(table_rows)) [[likely]] {
    return static_cast<int64_t>(id);
  }
  return CodeOutOfRange(id, table_rows);
}

int64_t RowCode(std::floating_point auto id, int64_t table_rows) {
  if (std::isnan(id)) {
    return kNoId;
  }
  if (id != std::trunc(id) || id < -0x1p63 || id >= 0x1p64) {
    return kNotAnId;
  }
  return id < 0 ? RowCode(static_cast<int64_t>(id), table_rows)
                : RowCode(static_cast<uint64_t>(id), table_rows);
}

int64_t RowCode(std::string_view text, int64_t table_rows) {
  text = Bare(text);
  if (text.empty()) {
    return kNoId;
  }
  if (text.ends_with(".0")) {
    text.remove_suffix(2);
  }
  if (uint64_t id = 0; ParseAll(text, id)) {
    return RowCode(id, table_rows);
  }
  if (int64_t negative = 0; ParseAll(text, negative)) {
    return RowCode(negative, table_rows);
  }
  if (const std::optional<bool> truth = ParseTruth(text)) {
    return RowCode(*truth ? 1 : 0, table_rows);
  }
  return IsMissingWord(text) ? kNoId : kNotAnId;
}

int64_t CodeOfToken(int64_t token, int64_t table_rows) {
  return table_rows == 0 ? token : RowOfToken(token, table_rows);
}

// The longest double without an exponent has 327 characters.
using Digits = std::array<char, 400>;

std::string_view IdText(std::string_view id, Digits& /*digits*/) {
  return id;
}

std::string_view IdText(std::integral auto id, Digits& digits) {
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), id).ptr};
}

std::string_view IdText(std::floating_point auto id, Digits& digits) {
  if (std::isnan(id)) {
    return {};
  }
  if (id == std::trunc(id) && std::abs(id) < 0x1p63) {
    return IdText(static_cast<int64_t>(id), digits);
  }
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), id, std::chars_format::fixed).ptr};
}

template <typename Id>
int64_t TokenCode(Id id, int64_t table_rows) {
  if constexpr (std::floating_point<Id>) {
    // Beyond this, several whole numbers round to one float.
    if (std::abs(id) > static_cast<Id>(int64_t{1} << std::numeric_limits<Id>::digits)) {
      return kNotAnId;
    }
  }
  Digits digits;
  const std::string_view text = IdText(id, digits);
  return text.empty() ? kNoId : CodeOfToken(TokenOf(text), table_rows);
}

template <typename Result, typename Convert>
void ConvertValues(const Cells& cells, std::vector<Result>& results, Convert convert) {
  std::visit(
      [&](const auto& values) {
        results.resize(values.size());
        std::ranges::transform(values, results.begin(), convert);
      },
      cells.values);
}

void AppendParts(std::string_view text, std::string_view separator,
                 std::vector<std::string_view>& parts) {
  for (size_t cut = text.find(separator); cut != std::string_view::npos;
       cut = text.find(separator)) {
    parts.push_back(Trimmed(text.substr(0, cut)));
    text.remove_prefix(cut + separator.size());
  }
  parts.push_back(Trimmed(text));
}

}  // namespace

void ToNumbers(const Cells& cells, std::vector<double>& numbers) {
  ConvertValues(cells, numbers,
                [style = cells.style](auto value) { return NumberOf(value, style); });
}

bool HingesOnDecimalMark(const Cells& cells, size_t item) {
  const auto* texts = std::get_if<std::vector<std::string_view>>(&cells.values);
  if (texts == nullptr) {
    return false;
  }
  const std::string_view text = Trimmed((*texts)[cells.ValueIndex(item)]);
  return ParseWithMark(text, '.') || ParseWithMark(text, ',');
}

double AsStored(double bound, const Cells& cells) {
  const bool rounds = std::holds_alternative<std::vector<float>>(cells.values) &&
                      std::abs(bound) <= std::numeric_limits<float>::max();
  return rounds ? static_cast<float>(bound) : bound;
}

void ToIdCodes(const Cells& cells, const ColumnUse& use, std::vector<int64_t>& codes) {
  const int64_t table_rows = use.table_rows;
  if (use.kind == CellKind::kToken) {
    ConvertValues(cells, codes, [table_rows](auto value) { return TokenCode(value, table_rows); });
  } else {
    ConvertValues(cells, codes, [table_rows](auto value) { return RowCode(value, table_rows); });
  }
}

std::string IdTextOf(const Cells& cells, size_t item) {
  const int64_t index = cells.ValueIndex(item);
  if (index == Cells::kNull) {
    return "";
  }
  Digits digits;
  const auto text_of = [&](const auto& values) { return IdText(values[index], digits); };
  return std::string(WithoutPointZero(std::visit(text_of, cells.values)));
}

void SplitText(Cells& cells, std::string_view separator) {
  auto* texts = std::get_if<std::vector<std::string_view>>(&cells.values);
  if (texts == nullptr) {
    return;
  }
  std::vector<std::string_view> parts;
  parts.reserve(std::max(texts->capacity(), cells.items()));
  std::vector<uint32_t> offsets(cells.rows + 1);
  for (size_t row = 0; row < cells.rows; ++row) {
    for (size_t item = cells.FirstItem(row); item < cells.FirstItem(row + 1); ++item) {
      const int64_t index = cells.ValueIndex(item);
      if (index == Cells::kNull) continue;
      std::string_view text = (*texts)[index];
      // As Python writes a list.
      if (text.ends_with(']') && text.rfind('[') == 0) text = text.substr(1, text.size() - 2);
      if (!text.empty()) AppendParts(text, separator, parts);
    }
    offsets[row + 1] = parts.size();
  }
  *texts = std::move(parts);
  cells.offsets = std::move(offsets);
  cells.indices.clear();
}

std::string Excerpt(std::string_view text) {
  constexpr size_t kLongest = 60;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

std::string Excerpt(const Cells& cells, size_t item) {
  const int64_t index = cells.ValueIndex(item);
  if (index == Cells::kNull) {
    return "null";
  }
  return std::visit([&](const auto& values) { return Excerpt(fmt::to_string(values[index])); },
                    cells.values);
}

}  // namespace tessera
