#include "pipeline/keyed/key_index.h"

#include <absl/container/flat_hash_map.h>

#include <stdexcept>
#include <string>

#include "pipeline/keyed/bags.h"

namespace tessera {

struct KeyIndex::Rows {
  absl::flat_hash_map<uint64_t, int64_t> by_token;
};

KeyIndex::KeyIndex(std::span<const uint64_t> tokens) : rows_(std::make_unique<Rows>()) {
  rows_->by_token.reserve(tokens.size());
  for (int64_t row = 0; row < std::ssize(tokens); ++row) {
    if (rows_->by_token.emplace(tokens[row], row).second) continue;
    throw std::invalid_argument("the key " + std::to_string(tokens[row]) + " has two rows");
  }
}

KeyIndex::~KeyIndex() = default;

void KeyIndex::Translate(std::span<int64_t> ids) const {
  for (int64_t& id : ids) {
    const auto found = rows_->by_token.find(static_cast<uint64_t>(id));
    id = found == rows_->by_token.end() ? kNoRow : found->second;
  }
}

}  // namespace tessera
