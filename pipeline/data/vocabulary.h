#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tessera {

// The entries of a vocabulary file, found by token.
class Vocabulary {
 public:
  // Throws std::runtime_error, with the path and the line, if the file cannot be read, is empty, or
  // has an entry that is blank, repeated or ends in white space.
  explicit Vocabulary(const std::string& path);

  int64_t size() const { return size_; }
  // The entry's line from 0, or size() if there is none.
  int64_t Find(int64_t token) const { return table_[PlaceOf(token)].line; }

 private:
  struct Entry {
    int64_t token = 0;
    int64_t line = 0;  // size() in a free place.
  };

  void Index(std::string_view text);
  // Where the token is, or else where it would go.
  size_t PlaceOf(int64_t token) const;

  int64_t size_ = 0;
  std::vector<Entry> table_;  // Open addressing; the size is a power of two.
};

}  // namespace tessera
