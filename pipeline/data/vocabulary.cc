#include "pipeline/data/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "pipeline/data/cell_rules.h"
#include "pipeline/data/input_file.h"
#include "pipeline/data/number_text.h"
#include "pipeline/data/token.h"

namespace tessera {
namespace {

bool IsBlank(std::string_view text) {
  return text.find_first_not_of(" \t") == std::string_view::npos;
}

// Without blank lines at the end.
std::vector<std::string_view> LinesOf(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(text.substr(0, end));
    text.remove_prefix(end);
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  }
  while (!lines.empty() && IsBlank(lines.back())) {
    lines.pop_back();
  }
  return lines;
}

}  // namespace

Vocabulary::Vocabulary(const std::string& path) {
  try {
    const InputFile input(path);
    Index(input.ReadAt(0, input.Stamp().size));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("vocabulary {}: {}", path, error.what()));
  }
}

void Vocabulary::Index(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.find('\0') != std::string_view::npos) {
    throw std::runtime_error("the file is UTF-16, compressed or binary. Save it as UTF-8 text.");
  }
  const std::vector<std::string_view> lines = LinesOf(text);
  if (lines.empty()) {
    throw std::runtime_error("the file has no entries. Write one on each line.");
  }
  size_ = std::ssize(lines);
  table_.assign(std::bit_ceil(lines.size() + lines.size() / 2 + 1), {.line = size_});
  for (int64_t line = 0; line < size_; ++line) {
    if (IsBlank(lines[line])) {
      throw std::runtime_error(
          fmt::format("line {} is blank, and an empty cell is no id. Remove it.", line + 1));
    }
    // Nobody sees it, and the entry would silently match nothing.
    if (Trimmed(lines[line]) != lines[line]) {
      throw std::runtime_error(fmt::format(
          "line {} starts or ends in white space: {}. Remove that, also from the data's ids.",
          line + 1, Excerpt(lines[line])));
    }
    const int64_t token = TokenOf(lines[line]);
    Entry& entry = table_[PlaceOf(token)];
    if (entry.line != size_) {
      throw std::runtime_error(fmt::format("lines {} and {} both hold {}. Remove one of them.",
                                           entry.line + 1, line + 1, Excerpt(lines[entry.line])));
    }
    entry = {token, line};
  }
}

size_t Vocabulary::PlaceOf(int64_t token) const {
  const size_t mask = table_.size() - 1;
  size_t place = static_cast<size_t>(token) & mask;
  while (table_[place].line != size_ && table_[place].token != token) {
    place = (place + 1) & mask;
  }
  return place;
}

}  // namespace tessera
