#include "daemon/spec/yaml_document.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string_view>
#include <system_error>
#include <vector>

#include "daemon/spec/source_map.h"

namespace tessera {
namespace {

constexpr size_t kMaxBytes = size_t{16} << 20;
constexpr char kNameTheJobFile[] = "Name the job's YAML or JSON file; its data is listed in there.";

std::string ReadFile(const std::string& path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  std::string text;
  std::vector<char> block(size_t{1} << 16);
  while (file != nullptr && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (text.size() > kMaxBytes) {
      throw JobFileError(fmt::format("{}: it is larger than 16 MiB. {}", path, kNameTheJobFile));
    }
  }
  if (file == nullptr || std::ferror(file.get()) != 0) {
    throw JobFileError(fmt::format("{}: cannot read it: {}. Name the job's YAML or JSON file.",
                                   path, std::generic_category().message(errno)));
  }
  return text;
}

std::string WithUnixLineEnds(std::string_view text) {
  std::string result;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text.substr(index, 2) == "\r\n") continue;
    result += text[index] == '\r' ? '\n' : text[index];
  }
  return result;
}

// The parser would take such a line for part of the value above it, or for an unindented one.
void CheckIndentation(std::string_view text, const std::string& path) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    const size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string_view::npos || line[indent] == '#') continue;
    const bool has_tab = line.find('\t') < indent;
    if (!has_tab && !line.substr(indent).starts_with(kNoBreakSpace)) continue;
    throw JobFileError(fmt::format("{}:{}: the line is indented with a {}. Use plain spaces.", path,
                                   number, has_tab ? "tab" : "no-break space"));
  }
}

std::string CheckedUtf8(std::string_view bytes, const std::string& path) {
  if (bytes.find('\0') != std::string_view::npos) {
    throw JobFileError(fmt::format("{}: it is not UTF-8 text. {}", path, kNameTheJobFile));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (bytes.starts_with(kByteOrderMark))
    bytes.remove_prefix(kByteOrderMark.size());
  std::string text = WithUnixLineEnds(bytes);
  const size_t start = text.find_first_not_of(" \t\n");
  const bool is_json = start != std::string::npos && text[start] == '{';
  if (!is_json) CheckIndentation(text, path);
  return text;
}

}  // namespace

YAML::Node LoadYamlDocument(const std::string& path) {
  const std::string bytes = ReadFile(path);
  // The parser decodes UTF-16 by itself.
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::vector<YAML::Node> parsed;
  try {
    parsed = YAML::LoadAll(is_utf16 ? bytes : CheckedUtf8(bytes, path));
  } catch (const YAML::Exception& error) {
    throw JobFileError(
        fmt::format("{}:{}: not valid YAML or JSON: {}. Check the indentation, "
                    "brackets and quotes here and just above.",
                    path, std::max(error.mark.line + 1, 1), error.msg));
  }
  std::vector<YAML::Node> documents;
  for (const YAML::Node& document : parsed) {
    if (!document.IsNull()) documents.push_back(document);
  }
  if (documents.empty()) {
    throw JobFileError(
        fmt::format("{}:1: it holds no job. `tessera synth --out DIR` writes an "
                    "example.",
                    path));
  }
  if (!documents[0].IsMap()) {
    throw JobFileError(fmt::format("{}:{}: a job is a mapping, with lines such as `data: ...`. {}",
                                   path, documents[0].Mark().line + 1, kNameTheJobFile));
  }
  if (documents.size() > 1) {
    throw JobFileError(fmt::format("{}:{}: a second document starts here. Keep one job in a file.",
                                   path, documents[1].Mark().line + 1));
  }
  return documents[0];
}

}  // namespace tessera
