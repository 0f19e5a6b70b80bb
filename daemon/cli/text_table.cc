#include "daemon/cli/text_table.h"

#include <algorithm>

#include "daemon/cli/terminal.h"

namespace tessera {
namespace {

size_t CountCharacters(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string TextTable(std::vector<TextRow> rows) {
  std::vector<size_t> widths(rows[0].size());
  for (TextRow& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = Printable(row[column]);
      widths[column] = std::max(widths[column], CountCharacters(row[column]));
    }
  }
  std::string text;
  for (const TextRow& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      text += row[column] + std::string(widths[column] + 2 - CountCharacters(row[column]), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace tessera
