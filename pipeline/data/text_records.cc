#include "pipeline/data/text_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace tessera {
namespace {

[[noreturn]] void ThrowStrayQuote(int64_t line) {
  throw std::runtime_error(
      fmt::format("line {} opens a quote that does not close at the end of a cell. Put the whole "
                  "cell in quotes, and double the quotes inside it.",
                  line));
}

size_t FindOrEnd(std::string_view text, char target, size_t start) {
  return std::min(text.find(target, start), text.size());
}

}  // namespace

size_t RecordScanner::Finder::From(std::string_view text, size_t start) {
  if (found < start) {
    found = FindOrEnd(text, target, start);
  }
  return found;
}

RecordScanner::RecordScanner(std::string_view text, char delimiter, int64_t line, bool ends_file)
    : text_(text),
      delimiter_(delimiter),
      ends_file_(ends_file),
      line_(line),
      feed_{'\n', FindOrEnd(text, '\n', 0)},
      carriage_return_{'\r', FindOrEnd(text, '\r', 0)},
      quote_{'"', FindOrEnd(text, '"', 0)} {}

bool RecordScanner::IsSpace(size_t position) const {
  return position < text_.size() && text_[position] == ' ' && delimiter_ != ' ';
}

bool RecordScanner::OpensCell(size_t quote) const {
  size_t start = quote;
  while (start > position_ && IsSpace(start - 1)) {
    --start;
  }
  return start == position_ || text_[start - 1] == delimiter_;
}

size_t RecordScanner::LineEnd(size_t start) {
  return std::min(feed_.From(text_, start), carriage_return_.From(text_, start));
}

size_t RecordScanner::PastLineBreak(size_t line_end) const {
  return std::min(line_end + (text_.substr(line_end).starts_with("\r\n") ? 2 : 1), text_.size());
}

std::optional<size_t> RecordScanner::PastQuotedCell(size_t opening, int64_t& line) {
  const int64_t first_line = line;
  size_t closing = quote_.From(text_, opening + 1);
  while (text_.substr(closing).starts_with("\"\"")) {
    closing = quote_.From(text_, closing + 2);
  }
  if (closing == text_.size()) {
    if (ends_file_) {
      ThrowStrayQuote(first_line);
    }
    return std::nullopt;
  }
  for (size_t end = LineEnd(opening); end < closing; end = LineEnd(PastLineBreak(end))) {
    ++line;
  }
  size_t past = closing + 1;
  while (IsSpace(past)) {
    ++past;
  }
  if (line != first_line && LineEnd(past) != past && text_[past] != delimiter_) {
    ThrowStrayQuote(first_line);
  }
  return past;
}

std::optional<TextRecord> RecordScanner::Next() {
  while (position_ < text_.size()) {
    int64_t line = line_;
    size_t cursor = position_;
    for (size_t quote = quote_.From(text_, cursor); quote < LineEnd(cursor);
         quote = quote_.From(text_, cursor)) {
      const std::optional<size_t> past = OpensCell(quote) ? PastQuotedCell(quote, line) : quote + 1;
      if (!past) {
        return std::nullopt;
      }
      cursor = *past;
    }
    const size_t line_end = LineEnd(cursor);
    const TextRecord record{.begin = position_, .end = PastLineBreak(line_end), .line = line_};
    // Even after a CR, the LF may be still to come.
    if (record.end == text_.size() && !ends_file_) {
      return std::nullopt;
    }
    position_ = record.end;
    line_ = line + 1;
    if (text_.find_first_not_of(' ', record.begin) < line_end) {
      return record;
    }
  }
  return std::nullopt;
}

}  // namespace tessera
