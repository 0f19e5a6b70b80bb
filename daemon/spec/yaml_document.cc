#include "daemon/spec/yaml_document.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <sstream>
#include <string_view>
#include <system_error>
#include <vector>

#include "daemon/spec/job_limits.h"
#include "daemon/spec/source_map.h"

namespace tessera {
namespace {

using Anchor = YAML::anchor_t;
using Style = YAML::EmitterStyle::value;
using Text = std::string;
using YAML::Mark;

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr char kSecondDocument[] = "a second document starts here";
constexpr char kTooDeep[] = "lists and mappings are nested too deeply";
constexpr int kMaxSeparators = 2 * kMaxJobValues;
constexpr char kNameTheJobFile[] = "Name the job's YAML or JSON file; its data is listed in there.";

std::string ReadFile(const std::string& path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  std::string text;
  std::vector<char> block(size_t{1} << 16);
  while (file != nullptr && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (text.size() > kMaxJobBytes) {
      throw JobFileError(fmt::format("{}: it is larger than {} MiB. {}", path, kMaxJobBytes >> 20,
                                     kNameTheJobFile));
    }
  }
  if (file == nullptr || std::ferror(file.get()) != 0) {
    throw JobFileError(fmt::format("{}: cannot read it: {}. Name the job's YAML or JSON file.",
                                   path, std::generic_category().message(errno)));
  }
  return text;
}

// The parser takes hundreds of bytes for each value, and may read far ahead before it reports the
// first. So this counts what could begin one, even in comments and quotes.
void CheckValueCount(std::string_view text, const std::string& path) {
  constexpr std::string_view kSeparators = ",[]{}?:&*!\n\r";
  int count = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    const bool is_item = text[index] == '-' && index + 1 < text.size() && text[index + 1] <= ' ';
    if (is_item || kSeparators.find(text[index]) != std::string_view::npos) ++count;
  }
  if (count <= kMaxSeparators) return;
  throw JobFileError(
      fmt::format("{}: it has over {} lines, commas, colons and brackets. Use "
                  "ranges and globs. {}",
                  path, kMaxSeparators, kNameTheJobFile));
}

std::string WithUnixLineEnds(std::string_view text) {
  std::string result;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text.substr(index, 2) == "\r\n") continue;
    result += text[index] == '\r' ? '\n' : text[index];
  }
  return result;
}

std::vector<std::string_view> LinesOf(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size(), lines.back().size() + 1));
  }
  return lines;
}

JobFileError ErrorAtLine(const std::string& path, size_t line_index, std::string_view message) {
  return JobFileError{fmt::format("{}:{}: {}", path, line_index + 1, message)};
}

// The parser would take such a line for part of the value above it, or for an unindented one.
void CheckIndentation(std::string_view text, const std::string& path) {
  const std::vector<std::string_view> lines = LinesOf(text);
  for (size_t index = 0; index < lines.size(); ++index) {
    const std::string_view line = lines[index];
    const size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string_view::npos || line[indent] == '#') continue;
    const bool has_tab = line.find('\t') < indent;
    if (!has_tab && !line.substr(indent).starts_with(kNoBreakSpace)) continue;
    throw ErrorAtLine(path, index,
                      fmt::format("the line is indented with a {}. Use plain spaces.",
                                  has_tab ? "tab" : "no-break space"));
  }
}

// A bare bar opens a block of text, so the parser would give an empty separator without a word.
void CheckBareBars(std::string_view text, const std::string& path) {
  const std::vector<std::string_view> lines = LinesOf(text);
  for (size_t index = 0; index < lines.size(); ++index) {
    std::string_view line = lines[index];
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" -")));
    if (!line.starts_with("separator:") && !line.starts_with("delimiter:")) continue;
    const size_t value = line.find_first_not_of(" \t", line.find(':') + 1);
    if (value == std::string_view::npos || (line[value] != '|' && line[value] != '>')) continue;
    throw ErrorAtLine(path, index,
                      fmt::format("YAML takes a bare {0} for the start of a block of text. Put it "
                                  "in quotes: \"{0}\".",
                                  line[value]));
  }
}

// JSON writes a character past U+FFFF as two escapes, and YAML as one.
std::string WithJoinedSurrogates(std::string_view json) {
  constexpr size_t kEscapeLength = 6;
  const auto escape_at = [&](size_t index) {
    const std::string_view escape = json.substr(std::min(index, json.size()), kEscapeLength);
    uint32_t unit = 0;
    if (escape.starts_with("\\u")) {
      std::from_chars(escape.data() + 2, escape.data() + escape.size(), unit, 16);
    }
    return unit;
  };
  std::string joined;
  for (size_t index = 0; index < json.size();) {
    const uint32_t high = escape_at(index) - 0xd800;
    const uint32_t low = escape_at(index + kEscapeLength) - 0xdc00;
    if (high < 0x400 && low < 0x400) {
      joined += fmt::format("\\U{:08x}", 0x10000 + (high << 10) + low);
      index += 2 * kEscapeLength;
    } else {
      const size_t length = json[index] == '\\' ? 2 : 1;
      joined += json.substr(index, length);
      index += length;
    }
  }
  return joined;
}

std::string CheckedUtf8(std::string_view bytes, const std::string& path) {
  if (bytes.find('\0') != std::string_view::npos) {
    throw JobFileError(fmt::format("{}: it is not UTF-8 text. {}", path, kNameTheJobFile));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (bytes.starts_with(kByteOrderMark))
    bytes.remove_prefix(kByteOrderMark.size());
  std::string text = WithUnixLineEnds(bytes);
  // The parser overlooks a quote that is never closed if the text ends in a blank.
  text.erase(text.find_last_not_of(" \t\n") + 1);
  const bool is_json = !text.empty() && text[text.find_first_not_of(" \t\n")] == '{';
  if (is_json) return WithJoinedSurrogates(text);
  CheckIndentation(text, path);
  CheckBareBars(text, path);
  return text;
}

// Prefers what commonly comes along with pasted text to the parser's own account.
JobFileError SyntaxError(const YAML::Exception& error, std::string_view text,
                         const std::string& path) {
  const size_t failed_at = std::max(error.mark.line, 0);
  const std::vector<std::string_view> lines = LinesOf(text);
  for (size_t index = 0; index < lines.size() && index <= failed_at; ++index) {
    std::string_view line = lines[index];
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
    if (line.starts_with("```")) return ErrorAtLine(path, index, "a Markdown fence. Remove it.");
    if (line.starts_with("//")) return ErrorAtLine(path, index, "start comments with #, not //.");
    if (line.find(fmt::format(":{}", kNoBreakSpace)) != std::string_view::npos) {
      return ErrorAtLine(path, index, "a no-break space follows the colon. Use a plain one.");
    }
  }
  if (error.msg == kSecondDocument) {
    return ErrorAtLine(path, failed_at, fmt::format("{}. Keep one job in a file.", error.msg));
  }
  if (error.msg == kTooDeep) {
    return ErrorAtLine(path, failed_at,
                       fmt::format("{}. Use at most {} levels.", error.msg, kMaxJobNesting));
  }
  if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
    return ErrorAtLine(path, failed_at, "a quote on or above this line is open. Close it.");
  }
  return ErrorAtLine(path, failed_at,
                     fmt::format("not valid YAML or JSON: {}. Check the indentation, "
                                 "brackets and quotes here and just above.",
                                 error.msg));
}

// Throws at deep nesting, and at whatever follows the first document, unless that is empty.
// YAML::LoadAll cannot serve: at a stray comma it reads empty documents for ever.
class ShapeCheck : public YAML::EventHandler {
 public:
  void OnDocumentStart(const Mark& mark) override {
    if (documents_++ > 0 && mark.pos == start_.pos)
      throw YAML::ParserException(mark, "a stray comma");
    start_ = mark;
  }
  void OnScalar(const Mark& mark, const Text&, Anchor, const Text&) override { Check(mark); }
  void OnSequenceStart(const Mark& mark, const Text&, Anchor, Style) override { Enter(mark); }
  void OnMapStart(const Mark& mark, const Text&, Anchor, Style) override { Enter(mark); }
  void OnNull(const Mark&, Anchor) override {}
  void OnAlias(const Mark&, Anchor) override {}
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }
  void OnDocumentEnd() override {}

 private:
  void Check(const Mark& mark) const {
    if (documents_ > 1) throw YAML::ParserException(mark, kSecondDocument);
  }

  void Enter(const Mark& mark) {
    Check(mark);
    if (++depth_ > kMaxJobNesting) throw YAML::ParserException(mark, kTooDeep);
  }

  int depth_ = 0;
  int documents_ = 0;
  Mark start_;
};

YAML::Node Parse(const std::string& text, const std::string& path) {
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    ShapeCheck check;
    while (parser.HandleNextDocument(check)) {
    }
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    throw SyntaxError(error, text, path);
  }
}

}  // namespace

YAML::Node LoadYamlDocument(const std::string& path) {
  const std::string bytes = ReadFile(path);
  CheckValueCount(bytes, path);
  // The parser decodes UTF-16 by itself.
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  if (is_utf16) {
    std::string narrow = bytes.substr(2);
    std::erase(narrow, '\0');
    CheckBareBars(WithUnixLineEnds(narrow), path);
  }
  const YAML::Node document = Parse(is_utf16 ? bytes : CheckedUtf8(bytes, path), path);
  if (document.IsNull()) {
    throw ErrorAtLine(path, 0, "it holds no job. `tessera init DATA --label COLUMN` prints one.");
  }
  if (!document.IsMap()) {
    throw ErrorAtLine(
        path, document.Mark().line,
        fmt::format("a job is a mapping, with lines such as `data: ...`. {}", kNameTheJobFile));
  }
  return document;
}

}  // namespace tessera
