// Which rows a job reads, and how its text files are written.

#include <fmt/format.h>

#include <cctype>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/normalize.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

constexpr int64_t kMaxSkippedLines = 100'000;

void CheckSplit(const v1::DataSpec& data) {
  const v1::DataSpec::Split& split = data.split();
  if (!data.eval().empty()) {
    throw SpecError("data.split",
                    "it excludes data.eval, which is also given. Keep one of the two.");
  }
  const int rules =
      int{split.fraction() != 0} + int{!split.values().empty()} + int{split.has_at_least()};
  if (rules != 1) {
    throw SpecError("data.split",
                    fmt::format("it has {} rule for the held-out rows. Give one of fraction, "
                                "values and at_least, as in {{fraction: 0.1}}.",
                                rules == 0 ? "no" : "more than one"));
  }
  if (split.fraction() < 0 || split.fraction() >= 1) {
    throw SpecError(
        "data.split.fraction",
        fmt::format("{} is out of range. Give a share above 0 and below 1, such as 0.1.",
                    split.fraction()));
  }
  if (split.fraction() == 0 && split.column().empty()) {
    throw SpecError("data.split.column",
                    "it is missing. Name the column whose value decides which rows are held out.");
  }
}

void NormalizeDelimiter(std::string& delimiter) {
  if (LowerCase(delimiter) == "tab" || delimiter == "\\t") delimiter = "\t";
  if (delimiter.empty()) return;
  const auto letter = static_cast<unsigned char>(delimiter.front());
  const bool is_usable = letter < 0x80 && std::isalnum(letter) == 0 &&
                         std::string_view("\"\r\n").find(delimiter) == std::string_view::npos;
  if (delimiter.size() == 1 && is_usable) return;
  throw SpecError("data.text.delimiter",
                  fmt::format("\"{}\" cannot part the cells. Give one ASCII character that is no "
                              "letter, digit, quote or line end, such as \";\", or the word tab.",
                              delimiter));
}

}  // namespace

void NormalizeText(v1::DataSpec::Text& text) {
  NormalizeDelimiter(*text.mutable_delimiter());
  if (!text.decimal().empty() && text.decimal() != "." && text.decimal() != ",") {
    throw SpecError("data.text.decimal",
                    fmt::format(R"("{}" is no decimal mark. Give "." or ",".)", text.decimal()));
  }
  CheckCount("data.text.skip_lines", text.skip_lines(), 0, kMaxSkippedLines);
}

void NormalizeData(v1::DataSpec& data) {
  if (data.train().empty()) {
    throw SpecError("data.train", "it is missing. List the files, folders or globs to train on.");
  }
  CheckCount("data.max_bad_rows", data.max_bad_rows(), 0, std::numeric_limits<int64_t>::max());
  if (!data.has_shuffle()) data.set_shuffle(true);
  if (data.has_split()) CheckSplit(data);
  if (data.has_text()) NormalizeText(*data.mutable_text());
}

}  // namespace tessera
