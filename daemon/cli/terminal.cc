#include "daemon/cli/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8_range.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <stdexcept>

namespace tessera {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::mutex screen_mutex;
std::string status_line;

struct Character {
  std::string_view bytes;
  std::optional<uint32_t> code;  // Nothing for a byte that is not UTF-8.
};

Character TakeCharacter(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const int leading_ones = std::countl_one(lead);
  Character character = {.bytes = text.substr(0, std::max(leading_ones, 1))};
  if (utf8_range_IsValid(character.bytes.data(), character.bytes.size()) != 0) {
    uint32_t code = lead & (0x7fU >> leading_ones);
    for (const char byte : character.bytes.substr(1))
      code = (code << 6) | (byte & 0x3fU);
    character.code = code;
  } else {
    character.bytes = text.substr(0, 1);
  }
  text.remove_prefix(character.bytes.size());
  return character;
}

bool IsHarmless(uint32_t code) {
  const bool is_control = (code < 0x20 && code != '\t') || (code >= 0x7f && code <= 0x9f);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !is_control && !reorders;
}

std::string PrintableLines(std::string_view text) {
  std::string lines;
  do {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines += Printable(line) + '\n';
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  } while (!text.empty());
  return lines;
}

void Write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

void WriteAboveStatusLine(std::FILE* stream, std::string_view text) {
  const std::lock_guard lock(screen_mutex);
  if (!status_line.empty()) Write(stderr, kEraseLine);
  Write(stream, text);
  Write(stderr, status_line);
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const auto [bytes, code] = TakeCharacter(text);
    if (code && IsHarmless(*code)) {
      printable += bytes;
    } else if (bytes.size() == 1) {
      printable += fmt::format("\\x{:02x}", static_cast<uint8_t>(bytes[0]));
    } else {
      printable += fmt::format("\\u{:04x}", *code);
    }
  }
  return printable;
}

void PrintResult(std::string_view text) {
  WriteAboveStatusLine(stdout, PrintableLines(text));
}

void PrintNote(std::string_view text) {
  WriteAboveStatusLine(stderr, PrintableLines(text));
}

void PrintJson(std::string_view json) {
  std::string escaped;
  while (!json.empty()) {
    constexpr uint32_t kReplacementCharacter = 0xfffd;
    const auto [bytes, code] = TakeCharacter(json);
    if (code && (*code == '\n' || IsHarmless(*code))) {
      escaped += bytes;
    } else {
      escaped += fmt::format("\\u{:04x}", code.value_or(kReplacementCharacter));
    }
  }
  if (!escaped.ends_with('\n')) escaped += '\n';
  WriteAboveStatusLine(stdout, escaped);
}

void PrintValue(std::string_view name, std::string_view value, bool json) {
  PrintValues({{name, value}}, json);
}

void PrintValues(const std::vector<std::pair<std::string_view, std::string_view>>& values,
                 bool json) {
  std::string lines;
  std::string members;
  for (const auto& [name, value] : values) {
    lines += fmt::format("{}\n", value);
    members += fmt::format(R"({}"{}": ")", members.empty() ? "" : ", ", name);
    for (const char letter : value) {
      const bool is_reserved = letter == '"' || letter == '\\' || letter == '\n' || letter == '\t';
      members += is_reserved ? fmt::format("\\u{:04x}", int{letter}) : std::string(1, letter);
    }
    members += '"';
  }
  if (json) {
    PrintJson("{" + members + "}");
  } else {
    PrintResult(lines);
  }
}

void CheckResultsWritten() {
  if (std::ferror(stdout) != 0) throw std::runtime_error("cannot write to standard output.");
}

int TerminalWidth() {
  constexpr int kUsualWidth = 80;
  const char* const kind = std::getenv("TERM");
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  if (kind != nullptr && std::string_view(kind) == "dumb") return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualWidth;
}

void ShowStatusLine(std::string_view line) {
  // A line that wraps could not be erased.
  const std::string printable = Printable(line);
  std::string_view cut_off = printable;
  for (int room = TerminalWidth() - 1; room > 0 && !cut_off.empty(); --room)
    TakeCharacter(cut_off);
  const std::string shown = printable.substr(0, printable.size() - cut_off.size());

  const std::lock_guard lock(screen_mutex);
  if (shown == status_line) return;
  status_line = shown;
  Write(stderr, std::string(kEraseLine) + status_line);
}

}  // namespace tessera
