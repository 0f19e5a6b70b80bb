#include "pipeline/data/text_dialect.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace tessera {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void RequirePlainText(std::string_view start) {
  if (start.starts_with("\x1F\x8B") || start.starts_with("\x28\xB5\x2F\xFD")) {
    throw std::runtime_error("the file is compressed. Decompress it first.");
  }
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    throw std::runtime_error("the file is UTF-16 text. Save it as UTF-8.");
  }
  if (start.find('\0') != std::string_view::npos) {
    throw std::runtime_error(
        "the file is neither Parquet nor UTF-8 text. Save it as Parquet, CSV or TSV.");
  }
}

std::string_view FirstLine(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
  return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

TextDialect DetectDialect(std::string_view path, std::string_view start) {
  RequirePlainText(start);
  TextDialect dialect;
  if (start.starts_with(kByteOrderMark)) {
    dialect.first_byte = kByteOrderMark.size();
  }
  const std::string_view line = FirstLine(start.substr(dialect.first_byte));
  const bool has_tab = line.find('\t') != std::string_view::npos;
  const bool has_comma = line.find(',') != std::string_view::npos;
  if (has_tab && !(has_comma && path.ends_with(".csv"))) {
    dialect.delimiter = '\t';
  }
  const size_t other = line.find_first_of(";|");
  if (!has_tab && !has_comma && other != std::string_view::npos) {
    throw std::runtime_error(
        fmt::format("the cells seem to be separated by \"{}\". Save the file with commas or tabs.",
                    line[other]));
  }
  return dialect;
}

}  // namespace tessera
