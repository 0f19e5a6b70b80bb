#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tessera {

// A row of delimited text, with its line break.
struct TextRecord {
  size_t begin = 0;
  size_t end = 0;
  int64_t line = 0;  // Where it starts. Quoted cells may hold line breaks.
};

// Finds the rows of delimited text without cutting them into cells, by CellSplitter's rules. LF,
// CRLF and CR end a line, and a line of nothing but spaces is no row.
class RecordScanner {
 public:
  // `text` starts with a row, on `line`. Unless it `ends_file`, its last row may be cut short.
  RecordScanner(std::string_view text, char delimiter, int64_t line, bool ends_file);

  // The next whole row. Throws std::runtime_error if a stray quote would swallow rows.
  std::optional<TextRecord> Next();

  // Where the text that Next has not returned starts.
  size_t position() const { return position_; }
  int64_t line() const { return line_; }

 private:
  // Finds one character again and again, and looks at no byte twice.
  struct Finder {
    char target;
    size_t found;

    size_t From(std::string_view text, size_t start);
  };

  bool OpensCell(size_t quote) const;
  bool IsSpace(size_t position) const;
  size_t LineEnd(size_t start);
  size_t PastLineBreak(size_t line_end) const;
  // The position past the quote that closes the one at `opening`, if the text holds it. Counts the
  // line breaks on the way in `line`.
  std::optional<size_t> PastQuotedCell(size_t opening, int64_t& line);

  std::string_view text_;
  char delimiter_;
  bool ends_file_;
  size_t position_ = 0;
  int64_t line_;
  Finder feed_;
  Finder carriage_return_;
  Finder quote_;
};

}  // namespace tessera
