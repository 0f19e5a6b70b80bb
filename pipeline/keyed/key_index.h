#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace tessera {

// A keyed table's whole map, fixed, for scoring. Thread-safe.
class KeyIndex {
 public:
  // `tokens` has each row's. Throws std::invalid_argument if one comes twice.
  explicit KeyIndex(std::span<const uint64_t> tokens);
  ~KeyIndex();

  // Replaces each token by its row, or by kNoRow.
  void Translate(std::span<int64_t> ids) const;

 private:
  struct Rows;

  std::unique_ptr<Rows> rows_;
};

}  // namespace tessera
