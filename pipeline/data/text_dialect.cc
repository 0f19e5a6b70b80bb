#include "pipeline/data/text_dialect.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "pipeline/data/text_cells.h"
#include "pipeline/data/text_records.h"

namespace tessera {
namespace {

constexpr size_t kSampleBytes = 256 << 10;
constexpr size_t kLongestSample = 16 << 20;
constexpr int kMostTitleLines = 50;
constexpr size_t kSampleRows = 100;
// In the order that settles a tie.
constexpr std::string_view kDelimiters = "\t;,|";

using Row = std::vector<std::string>;

// The text from the start of a line on.
struct LineStart {
  std::string_view text;
  int skipped = 0;  // The lines above it.

  std::string_view line() const { return text.substr(0, text.find_first_of("\r\n")); }
  bool is_blank() const { return line().find_first_not_of(' ') == std::string_view::npos; }
  LineStart Next() const {
    const std::string_view rest = text.substr(line().size());
    return {rest.substr(rest.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest.size())),
            skipped + 1};
  }
};

Row RowAt(std::string_view text, CellSplitter& splitter) {
  Row row;
  for (const TextCell& cell : splitter.Split(text)) {
    row.emplace_back(cell.text());
  }
  return row;
}

Row RowAt(std::string_view text, char delimiter) {
  CellSplitter splitter(delimiter);
  return RowAt(text, splitter);
}

size_t CountFilled(const Row& row) {
  return row.size() - std::ranges::count_if(row, &std::string::empty);
}

// Without the empty cells at its end.
size_t FilledWidth(const Row& row) {
  return row.rend() - std::find_if_not(row.rbegin(), row.rend(), std::mem_fn(&std::string::empty));
}

// None is blank.
std::vector<Row> FirstRows(std::string_view text, char delimiter) {
  CellSplitter splitter(delimiter);
  std::vector<Row> rows;
  for (; !text.empty() && rows.size() < kSampleRows; text.remove_prefix(splitter.row_size())) {
    if (Row row = RowAt(text, splitter); FilledWidth(row) > 0) {
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

// The commonest number of cells above one, and how many rows have it.
std::pair<size_t, int> UsualWidth(const std::vector<Row>& rows) {
  std::map<size_t, int> counts;
  for (const Row& row : rows) {
    ++counts[row.size()];
  }
  std::pair<size_t, int> usual = {1, 0};
  for (const auto& [width, count] : counts) {
    if (width > 1 && count >= usual.second) {
      usual = {width, count};
    }
  }
  return usual;
}

bool IsNumeral(std::string_view text) {
  return ParseWithMark(text, '.') || ParseWithMark(text, ',');
}

bool IsNamedCsv(std::string_view path) {
  return path.ends_with(".csv") || path.ends_with(".csv.gz") || path.ends_with(".csv.zst");
}

class DialectFinder {
 public:
  DialectFinder(const std::string& path, std::string_view sample, const Recipe& recipe)
      : path_(path), sample_(sample), recipe_(recipe), options_(recipe.text), top_{sample} {
    while (!top_.text.empty() &&
           (top_.skipped < options_.skip_lines.value_or(0) || top_.is_blank())) {
      top_ = top_.Next();
    }
    const std::vector<PartitionFolder> partitions = PartitionsOf(path);
    for (const ColumnUse& use : recipe.columns) {
      const auto gives_it = [&](const auto& folder) { return IsSameName(folder.key, use.name); };
      // In a file that may lack a header, a name that could be a number tells nothing.
      if (std::ranges::none_of(partitions, gives_it) &&
          (options_.header.empty() || !IsNumeral(use.name))) {
        wanted_.insert(use.name);
      }
    }
  }

  TextDialect Find() const {
    if (const std::optional<Candidate> header = FindNamedHeader()) {
      return WithHeader(*header);
    }
    if (top_.text.empty()) {
      return {};
    }
    return options_.header.empty() ? WithHeader(FindHeaderByShape()) : WithoutHeader();
  }

 private:
  struct Candidate {
    LineStart start;
    char delimiter = ',';
  };

  // Files to be scored need not be written like those that the job was trained on.
  std::string Delimiters(bool for_header) const {
    if (!options_.delimiter) {
      return std::string(kDelimiters);
    }
    const std::string given(1, *options_.delimiter);
    return for_header && recipe_.is_scoring ? given + std::string(kDelimiters) : given;
  }

  size_t CountWanted(const Row& row) const {
    return std::ranges::count_if(wanted_, [&](std::string_view name) {
      return std::ranges::any_of(row, [&](const auto& cell) { return IsSameName(cell, name); });
    });
  }

  // The first line with the most of the job's names. It needs half of them.
  std::optional<Candidate> FindNamedHeader() const {
    const bool is_fixed = options_.skip_lines && !recipe_.is_scoring;
    const bool needs_all = !options_.header.empty() && !recipe_.is_scoring;
    const int last = top_.skipped + (is_fixed ? 0 : kMostTitleLines);
    std::optional<Candidate> best;
    size_t most = 0;
    for (LineStart start = is_fixed ? top_ : LineStart{sample_};
         !start.text.empty() && start.skipped <= last && most < wanted_.size();
         start = start.Next()) {
      for (const char delimiter : Delimiters(/*for_header=*/true)) {
        const Row row = RowAt(start.text, delimiter);
        // Where only the label is sought, a line of its name alone is a title.
        const bool seeks_one =
            wanted_.size() == 1 && options_.header.empty() && !recipe_.is_scoring;
        if (seeks_one && row.size() == 1) continue;
        const size_t count = CountWanted(row);
        if (count > most && (needs_all ? count : 2 * count) >= wanted_.size()) {
          best = {start, delimiter};
          most = count;
        }
      }
    }
    if (best && RowAt(best->start.text, best->delimiter).size() == 1 && !options_.delimiter) {
      best->delimiter = ',';
    }
    return best && IsBelowTitleOnly(*best, is_fixed) ? best : std::nullopt;
  }

  // Rows above the header would be lost. Where the job names the columns, it is then no header.
  bool IsBelowTitleOnly(const Candidate& header, bool is_fixed) const {
    const size_t width = RowAt(header.start.text, header.delimiter).size();
    for (LineStart start = top_; !is_fixed && start.skipped < header.start.skipped;
         start = start.Next()) {
      const Row row = RowAt(start.line(), header.delimiter);
      const size_t filled = CountFilled(row);
      const bool has_values = 2 * filled > width && std::ranges::any_of(row, IsNumeral);
      if (row.size() != width || (filled < width && !has_values)) {
        continue;
      }
      if (!options_.header.empty()) {
        return false;
      }
      throw std::runtime_error(fmt::format(
          "line {} looks like a row, but the header is on line {}. Move the header to the top, or "
          "pass over the lines above it with data.text.skip_lines: {}.",
          start.skipped + 1, header.start.skipped + 1, header.start.skipped));
    }
    return true;
  }

  // The first line that is as wide as most, and mostly filled.
  Candidate FindHeaderByShape() const {
    Candidate header = {top_, options_.delimiter.value_or(',')};
    std::pair<size_t, int> best = {1, 0};
    for (const char delimiter : Delimiters(/*for_header=*/true)) {
      if (const auto usual = UsualWidth(FirstRows(top_.text, delimiter));
          usual.second > best.second) {
        header.delimiter = delimiter;
        best = usual;
      }
    }
    for (LineStart start = top_;
         !options_.skip_lines && !start.text.empty() && start.skipped <= kMostTitleLines;
         start = start.Next()) {
      const Row row = RowAt(start.text, header.delimiter);
      if (2 * CountFilled(row) > best.first || std::ranges::any_of(row, IsNumeral)) {
        return {start, header.delimiter};
      }
    }
    return header;
  }

  TextDialect WithHeader(const Candidate& header) const {
    // It throws if a stray quote would make names of rows.
    RecordScanner scanner(header.start.text, header.delimiter, header.start.skipped + 1,
                          /*ends_file=*/true);
    scanner.Next();
    const LineStart rows = {header.start.text.substr(scanner.position()),
                            static_cast<int>(scanner.line()) - 1};
    return StartingAt(rows, {.delimiter = header.delimiter,
                             .skip_lines = header.start.skipped,
                             .has_header = true,
                             .names = RowAt(header.start.text, header.delimiter)});
  }

  TextDialect WithoutHeader() const {
    TextDialect dialect = {.delimiter = DelimiterOfRows(), .skip_lines = top_.skipped};
    const size_t width = UsualWidth(FirstRows(top_.text, dialect.delimiter)).first;
    const bool is_unlabeled = recipe_.is_scoring && width == options_.unlabeled_header.size();
    dialect.names = is_unlabeled ? options_.unlabeled_header : options_.header;
    if (RowAt(top_.text, dialect.delimiter) == dialect.names) {
      return WithHeader({top_, dialect.delimiter});
    }
    return StartingAt(top_, std::move(dialect));
  }

  // The one that gives the most rows the cells that the job names.
  char DelimiterOfRows() const {
    const auto fits = [&](const Row& row) {
      const size_t named = options_.header.size();
      return (row.size() >= named && FilledWidth(row) <= named) ||
             row.size() == options_.unlabeled_header.size();
    };
    std::string best;
    int64_t most = 0;
    for (const char delimiter : Delimiters(/*for_header=*/false)) {
      const std::vector<Row> rows = FirstRows(top_.text, delimiter);
      const int64_t count =
          std::ranges::count_if(rows, [&](const Row& row) { return row.size() > 1 && fits(row); });
      if (count > most) {
        best.clear();
        most = count;
      }
      if (count == most && count > 0) {
        best += delimiter;
      }
    }
    if (best.empty()) {
      const bool may_be_single =
          options_.header.size() == 1 || options_.unlabeled_header.size() == 1;
      return may_be_single ? options_.delimiter.value_or(',') : FindHeaderByShape().delimiter;
    }
    if (best.starts_with('\t') && !IsNamedCsv(path_)) {
      return '\t';
    }
    if (best.size() > 1 && (best != ",|" || !IsNamedCsv(path_))) {
      throw std::runtime_error(fmt::format(
          "the cells could be separated by {:?} or by {:?}. Say which in data.text.delimiter.",
          best.substr(0, 1), best.substr(1, 1)));
    }
    return best.front();
  }

  // Also allows for a delimiter at the end of every row, or of the header alone.
  TextDialect StartingAt(const LineStart& start, TextDialect dialect) const {
    dialect.first_byte = sample_.size() - start.text.size();
    dialect.first_line = start.skipped + 1;
    const std::vector<Row> rows = FirstRows(start.text, dialect.delimiter);
    const size_t named = FilledWidth(dialect.names);
    const auto is_alike = [&](const Row& row) {
      return row.size() == rows.front().size() && row.size() >= named && FilledWidth(row) <= named;
    };
    if (!rows.empty() && std::ranges::all_of(rows, is_alike)) {
      dialect.names.resize(rows.front().size());
    }
    return dialect;
  }

  const std::string& path_;
  std::string_view sample_;
  const Recipe& recipe_;
  const TextOptions& options_;
  LineStart top_;  // Past the lines that the job skips, and past blank ones.
  std::set<std::string_view> wanted_;
};

}  // namespace

std::string SampleOf(TextStream& stream) {
  if (stream.Peek(kSampleBytes).find('\0') != std::string_view::npos) {
    throw std::runtime_error(
        "the file is neither Parquet nor UTF-8 text, nor UTF-16 with a byte order mark. Unpack it "
        "if it is an archive other than gzip or zstd, and save a workbook as CSV.");
  }
  for (size_t size = kSampleBytes;; size *= 2) {
    const std::string_view text = stream.Peek(size);
    if (text.size() < size || size >= kLongestSample) {
      return std::string(text);
    }
    // The last byte may be the CR of a CRLF.
    const size_t last_break = text.find_last_of("\r\n", size - 2);
    if (last_break != std::string_view::npos && last_break >= size / 2) {
      return std::string(text.substr(0, last_break + (text[last_break + 1] == '\n' ? 2 : 1)));
    }
  }
}

TextDialect DetectDialect(const std::string& path, std::string_view sample, const Recipe& recipe) {
  return DialectFinder(path, sample, recipe).Find();
}

}  // namespace tessera
