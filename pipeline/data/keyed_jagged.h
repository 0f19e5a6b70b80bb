#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace tessera {

// One feature's bags of ids. Bag i is values[offsets[i] .. offsets[i + 1]).
struct Jagged {
  std::vector<int64_t> offsets = {0};  // One more than there are bags, rising from 0.
  std::vector<int64_t> values;
  std::vector<float> weights;  // Empty, or one for each value.

  // Both throw std::invalid_argument if the parts do not fit together.
  static Jagged FromLengths(std::span<const int64_t> lengths, std::vector<int64_t> values,
                            std::vector<float> weights = {});
  static Jagged FromOffsets(std::vector<int64_t> offsets, std::vector<int64_t> values,
                            std::vector<float> weights = {});

  int64_t bags() const { return static_cast<int64_t>(offsets.size()) - 1; }

  bool operator==(const Jagged&) const = default;
};

// The sparse features of a batch: one Jagged for each key, all with the same number of bags.
class KeyedJagged {
 public:
  KeyedJagged() = default;
  // Throws std::invalid_argument, naming the key, if one is repeated or its feature is malformed
  // or has another number of bags than the first.
  KeyedJagged(std::vector<std::string> keys, std::vector<Jagged> features);

  size_t size() const { return features_.size(); }
  const Jagged& operator[](size_t index) const { return features_[index]; }
  const std::vector<std::string>& keys() const { return keys_; }
  // Bags for each key; 0 without keys.
  int64_t batch_size() const { return features_.empty() ? 0 : features_.front().bags(); }

  // Leaves this empty and hands out the features, so that their memory can serve another batch.
  std::vector<Jagged> Release() {
    keys_.clear();
    return std::exchange(features_, {});
  }

  bool operator==(const KeyedJagged&) const = default;

 private:
  std::vector<std::string> keys_;
  std::vector<Jagged> features_;
};

}  // namespace tessera
