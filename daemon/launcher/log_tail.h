#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>

namespace tessera {

// The last lines of a log, in bounded memory.
class LogTail {
 public:
  static constexpr size_t kMaxLines = 20;
  static constexpr size_t kMaxLineBytes = 400;

  // A longer line keeps its beginning.
  void Add(std::string_view line) {
    if (lines_.size() == kMaxLines) lines_.pop_front();
    lines_.emplace_back(line.substr(0, kMaxLineBytes));
  }

  // Each line with its end. It need not be UTF-8.
  std::string Text() const {
    std::string text;
    for (const std::string& line : lines_)
      text.append(line).push_back('\n');
    return text;
  }

 private:
  std::deque<std::string> lines_;
};

}  // namespace tessera
