#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>

namespace tessera {

// Keeps the values that were used last, up to a total cost. Thread-safe. A value that is dropped
// lives on while somebody holds it.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(int64_t capacity) : capacity_(capacity) {}

  // Calls `load` without the lock, so two threads may both load a value.
  template <typename Load>
  std::shared_ptr<const Value> Get(const Key& key, int64_t cost, const Load& load) {
    std::unique_lock lock(mutex_);
    if (const auto found = places_.find(key); found != places_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->value;
    }
    lock.unlock();
    std::shared_ptr<const Value> value = load();
    lock.lock();
    if (places_.contains(key)) return value;
    entries_.push_front({key, value, cost});
    places_[key] = entries_.begin();
    cost_ += cost;
    while (cost_ > capacity_) {
      cost_ -= entries_.back().cost;
      places_.erase(entries_.back().key);
      entries_.pop_back();
    }
    return value;
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Value> value;
    int64_t cost;
  };

  const int64_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The last used is first.
  std::map<Key, typename std::list<Entry>::iterator> places_;
  int64_t cost_ = 0;
};

}  // namespace tessera
