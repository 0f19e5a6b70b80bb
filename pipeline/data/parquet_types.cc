#include "pipeline/data/parquet_types.h"

#include <arrow/util/decimal.h>
#include <fmt/format.h>
#include <parquet/exception.h>

#include <chrono>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tessera {
namespace {

constexpr int kMostDecimalDigits = 38;
constexpr double kSecondsInDay = 86'400;

bool IsTimestamp(const parquet::ColumnDescriptor& column) {
  return column.physical_type() == parquet::Type::INT96 || column.logical_type()->is_timestamp();
}

StoredType TypeOf(const parquet::ColumnDescriptor& column) {
  const parquet::LogicalType& type = *column.logical_type();
  if (IsTimestamp(column) || type.is_float16()) {
    return StoredType::kFloat;
  }
  if (type.is_decimal() && column.type_precision() <= kMostDecimalDigits) {
    return column.type_scale() == 0 ? StoredType::kInteger : StoredType::kFloat;
  }
  if (type.is_date() || type.is_string() || type.is_enum()) {
    return StoredType::kString;
  }
  if (type.is_null()) {
    return StoredType::kBoolean;
  }
  if (!type.is_none() && !type.is_int()) {
    return StoredType::kUnusable;
  }
  switch (column.physical_type()) {
    case parquet::Type::BOOLEAN:
      return StoredType::kBoolean;
    case parquet::Type::INT32:
    case parquet::Type::INT64:
      return StoredType::kInteger;
    case parquet::Type::FLOAT:
    case parquet::Type::DOUBLE:
      return StoredType::kFloat;
    default:
      return StoredType::kString;
  }
}

// Without zeros at the end of its fraction, so that it is the id that an integer or a float is.
std::string DecimalText(const arrow::Decimal128& unscaled, size_t scale) {
  std::string text = unscaled.ToIntegerString();
  const size_t first_digit = text.starts_with('-') ? 1 : 0;
  if (const size_t digits = text.size() - first_digit; digits <= scale) {
    text.insert(first_digit, scale + 1 - digits, '0');
  }
  text.insert(text.size() - scale, 1, '.');
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) {
    text.pop_back();
  }
  return text;
}

arrow::Decimal128 FromBigEndian(std::string_view bytes) {
  const arrow::Result<arrow::Decimal128> number = arrow::Decimal128::FromBigEndian(
      reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int32_t>(bytes.size()));
  if (!number.ok()) {
    throw parquet::ParquetException("a decimal has more bytes than its precision needs");
  }
  return *number;
}

std::string DateText(int64_t days) {
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(days))};
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
}

template <typename Stored, typename Write>
void TurnIntoText(Cells& cells, Write write) {
  std::vector<std::string_view> texts;
  for (const Stored& value : std::get<std::vector<Stored>>(cells.values)) {
    texts.emplace_back(cells.text.emplace_back(write(value)));
  }
  cells.values = std::move(texts);
}

template <typename Convert>
void TurnIntoSeconds(Cells& cells, Convert convert) {
  const auto& counts = std::get<std::vector<int64_t>>(cells.values);
  std::vector<double> seconds(counts.begin(), counts.end());
  for (double& value : seconds) {
    value = convert(value);
  }
  cells.values = std::move(seconds);
}

double TicksInSecond(const parquet::ColumnDescriptor& column) {
  using Unit = parquet::LogicalType::TimeUnit;
  if (column.physical_type() == parquet::Type::INT96) {
    return 1e6;
  }
  const auto unit =
      static_cast<const parquet::TimestampLogicalType&>(*column.logical_type()).time_unit();
  if (unit == Unit::MILLIS) {
    return 1e3;
  }
  return unit == Unit::MICROS ? 1e6 : 1e9;
}

}  // namespace

int LeafOf(const parquet::SchemaDescriptor& schema, int field) {
  const parquet::schema::Node& node = *schema.group_node()->field(field);
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (schema.GetColumnRoot(leaf) == &node) {
      leaves.push_back(leaf);
    }
  }
  const bool is_flat = leaves.size() == 1 && (!node.is_group() || node.logical_type()->is_list()) &&
                       schema.Column(leaves[0])->max_repetition_level() <= 1;
  return is_flat ? leaves[0] : -1;
}

FileColumn DescribeField(const parquet::SchemaDescriptor& schema, int field) {
  FileColumn described = {.name = schema.group_node()->field(field)->name(),
                          .type = StoredType::kUnusable};
  const int leaf = LeafOf(schema, field);
  if (leaf < 0) {
    described.why_unusable = "holds structs, maps or lists of lists";
    return described;
  }
  const parquet::ColumnDescriptor& column = *schema.Column(leaf);
  described.type = TypeOf(column);
  described.is_list = column.max_repetition_level() > 0;
  if (described.type == StoredType::kUnusable) {
    described.why_unusable = "has the type " + column.logical_type()->ToString();
  }
  return described;
}

void RequireUsable(const parquet::SchemaDescriptor& schema, int field, const ColumnUse& use) {
  const FileColumn column = DescribeField(schema, field);
  if (column.type == StoredType::kUnusable) {
    throw std::runtime_error(
        fmt::format("column \"{}\" {}. Turn it into integers, floats, strings or a list of them.",
                    use.name, column.why_unusable));
  }
  if (column.is_list && !use.may_be_list) {
    throw std::runtime_error(
        fmt::format("column \"{}\" holds lists, but the job needs one value from each row. Only "
                    "features with an embedding take lists.",
                    use.name));
  }
  if (use.kind == CellKind::kCopied && IsTimestamp(*schema.Column(LeafOf(schema, field)))) {
    throw std::runtime_error(
        fmt::format("column \"{}\" has the type Timestamp, and a copy would only hold seconds. "
                    "Cast it to strings, or keep another column.",
                    use.name));
  }
}

void InterpretCells(const parquet::ColumnDescriptor& column, CellKind kind, Cells& cells) {
  const parquet::LogicalType& type = *column.logical_type();
  if (IsTimestamp(column)) {
    TurnIntoSeconds(cells, [ticks = TicksInSecond(column)](double count) { return count / ticks; });
  } else if (type.is_date() && kind == CellKind::kNumber) {
    TurnIntoSeconds(cells, [](double days) { return days * kSecondsInDay; });
  } else if (type.is_date()) {
    TurnIntoText<int64_t>(cells, DateText);
  } else if (type.is_decimal() && std::holds_alternative<std::vector<int64_t>>(cells.values)) {
    TurnIntoText<int64_t>(cells, [&](int64_t unscaled) {
      return DecimalText(arrow::Decimal128(unscaled), column.type_scale());
    });
  } else if (type.is_decimal()) {
    TurnIntoText<std::string_view>(cells, [&](std::string_view bytes) {
      return DecimalText(FromBigEndian(bytes), column.type_scale());
    });
  }
}

}  // namespace tessera
