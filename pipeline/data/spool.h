#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tessera {

// Keeps blocks of text that their own file cannot give back from the middle. They lie, compressed,
// in a temporary file that has no name, and that is only made once it is needed. Any thread may
// read, once the appending is over. Failures throw std::runtime_error.
class Spool {
 public:
  struct Entry {
    int64_t offset = 0;
    int64_t stored_size = 0;
    int64_t size = 0;
  };

  Spool() = default;
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  Entry Append(std::string_view text);
  std::string Read(const Entry& entry) const;

 private:
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace tessera
