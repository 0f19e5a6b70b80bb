// Random batches through the maps of several ranks, against one plain map.

#include "pipeline/keyed/key_maps.h"

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <random>
#include <stdexcept>
#include <string>

#include "pipeline/keyed/key_index.h"
#include "tests/pipeline/keyed/plain_key_map.h"
#include "tests/pipeline/keyed/thread_group.h"

namespace tessera {
namespace {

constexpr int64_t kSteps = 14;
constexpr int kSeeds = 25;
// Two features share table 0, the second with weights. Table 1 is not keyed, and 2 has a sequence.
const std::vector<std::string> kFeatures = {"plain", "weighted", "unkeyed", "sequence"};

// For each feature and sample.
using GlobalBatch = std::vector<std::vector<std::vector<int64_t>>>;

// Catch2's assertions belong on the main thread.
void Expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("wrong " + what);
}

class Story {
 public:
  Story(uint64_t seed, Communicator& group) : random_(seed), group_(group) {
    config_.tables = {TableConfig(0, {{0}, {1}}), TableConfig(2, {{3, /*is_sequence=*/true}})};
    if (Draw(0, 2) == 0) config_.first_early_batch = Draw(1, kSteps);
    pool_.resize(Draw(5, 80));
    std::ranges::generate(pool_, [this] { return static_cast<int64_t>(random_()); });
    pool_[0] = kNoRow;  // It is a token like any other.
    history_.push_back({{config_.tables[0]}, {config_.tables[1]}});
    maps_.emplace(config_, group.rank(), group.size());
  }

  // Returns how many rows were reused.
  int64_t Run() {
    while (trained_ < kSteps) {
      for (int64_t ahead = Draw(1, 4); std::ssize(history_) - 1 < trained_ + ahead;) {
        Assign();
      }
      maps_->NoteTrained(trained_++);
      CheckReaders();
      if (Draw(0, 5) == 0) Restart();
    }
    return reused_;
  }

 private:
  int64_t Draw(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  KeyedTableConfig TableConfig(int32_t table, std::vector<KeyedFeature> features) {
    return {.table = table,
            .features = std::move(features),
            .capacity = Draw(1, 40),
            .evicts = Draw(0, 3) > 0,
            .admit_after = std::max<int64_t>(1, Draw(0, 3)),
            .max_waiting = Draw(1, 40)};
  }

  GlobalBatch DrawBatch() {
    GlobalBatch batch(kFeatures.size(), std::vector<std::vector<int64_t>>(Draw(0, 7)));
    for (auto& feature : batch) {
      for (std::vector<int64_t>& bag : feature) {
        bag.resize(Draw(0, 3));
        std::ranges::generate(bag, [this] { return pool_[Draw(0, std::ssize(pool_) - 1)]; });
      }
    }
    return batch;
  }

  // This rank's share. With `maps`, as they should leave it if the `hidden` rows count as none.
  KeyedJagged ShareOf(const GlobalBatch& batch, const std::vector<PlainKeyMap>* maps = nullptr,
                      const std::map<int32_t, std::vector<int64_t>>& hidden = {}) {
    std::vector<Jagged> features(kFeatures.size());
    const int64_t samples = std::ssize(batch.front());
    unknown_ = 0;
    for (size_t index = 0; index < features.size(); ++index) {
      Jagged& feature = features[index];
      for (int64_t sample = samples * group_.rank() / group_.size();
           sample < samples * (group_.rank() + 1) / group_.size(); ++sample) {
        for (const int64_t token : batch[index][sample]) {
          int64_t id = token;
          if (maps != nullptr && index != 2) {
            const PlainKeyMap& map = (*maps)[index / 3];
            id = map.RowOf(token);
            const auto rows = hidden.find(map.config.table);
            if (rows != hidden.end() && std::ranges::count(rows->second, id) > 0) id = kNoRow;
            unknown_ += id == kNoRow ? 1 : 0;
            if (id == kNoRow && index != 3) continue;
          }
          feature.values.push_back(id);
          if (index == 1) feature.weights.push_back(static_cast<float>(token % 1000));
        }
        feature.offsets.push_back(std::ssize(feature.values));
      }
    }
    return {kFeatures, features};
  }

  int64_t Total(int64_t own) {
    int64_t sum = 0;
    for (const std::string& each : AllGather(group_, std::to_string(own))) {
      sum += std::stoll(each);
    }
    return sum;
  }

  void Assign() {
    const int64_t number = std::ssize(history_) - 1;
    const GlobalBatch batch = DrawBatch();
    std::vector<PlainKeyMap> plain = history_.back();
    KeyChanges expected;
    for (PlainKeyMap& map : plain) {
      std::map<uint64_t, int64_t> met;
      for (const KeyedFeature& feature : map.config.features) {
        for (const std::vector<int64_t>& bag : batch[feature.index]) {
          std::ranges::for_each(bag, [&met](int64_t token) { ++met[token]; });
        }
      }
      map.admitted = 0;
      const std::vector<int64_t> reused = map.Step(number + 1, met);
      if (!reused.empty()) expected.reused_rows[map.config.table] = reused;
      expected.admitted_ids += map.admitted;
      expected.evicted_ids += std::ssize(reused);
    }
    history_.push_back(plain);
    reused_ += expected.evicted_ids;

    KeyedJagged sparse = ShareOf(batch);
    const KeyChanges changes = maps_->Assign(number, sparse, group_);
    Expect(changes.reused_rows == expected.reused_rows, "reused rows");
    if (number < config_.first_early_batch) expected.reused_rows.clear();
    Expect(sparse == ShareOf(batch, &plain, expected.reused_rows), "training batch");
    Expect(changes.unknown_ids == unknown_, "count of unknown ids");
    Expect(Total(changes.admitted_ids) == expected.admitted_ids, "count of admissions");
    Expect(Total(changes.evicted_ids) == expected.evicted_ids, "count of evictions");
  }

  KeyListing OwnPartOf(const PlainKeyMap::Entries& entries, int64_t after) const {
    KeyListing listing = {std::ssize(entries), UsedAfter(entries, after)};
    std::erase_if(listing.entries, [this](const KeyEntry& entry) {
      return HomeOf(entry.token, group_.size()) != group_.rank();
    });
    return listing;
  }

  void CheckListing(const KeyShare& share, const PlainKeyMap::Entries& entries) {
    for (const int64_t after : {KeyShare::kBeforeAllSteps, Draw(0, trained_)}) {
      const KeyListing listing = share.List(after);
      Expect(listing.used_rows == std::ssize(entries), "number of used rows");
      Expect(listing.entries == OwnPartOf(entries, after).entries, "listing");
    }
  }

  void CheckReaders() {
    const GlobalBatch batch = DrawBatch();
    KeyedJagged sparse = ShareOf(batch);
    const KeyChanges changes = maps_->Resolve(sparse, group_);
    Expect(sparse == ShareOf(batch, &history_[trained_]), "evaluation batch");
    Expect(changes.unknown_ids == unknown_, "count of unknown ids in an evaluation");
    for (const PlainKeyMap& plain : history_[trained_]) {
      const KeyMap& map = *maps_->Find(plain.config.table);
      CheckListing(map.rows, plain.rows);
      if (map.waiting) CheckListing(*map.waiting, plain.waiting);
    }
  }

  // From the last trained step, with other batches after it.
  void Restart() {
    history_.resize(trained_ + 1);
    maps_.emplace(config_, group_.rank(), group_.size());
    for (const PlainKeyMap& plain : history_.back()) {
      KeyMap& map = *maps_->Find(plain.config.table);
      map.rows.Restore(OwnPartOf(plain.rows, KeyShare::kBeforeAllSteps), trained_);
      if (!map.waiting) continue;
      map.waiting->Restore(OwnPartOf(plain.waiting, KeyShare::kBeforeAllSteps), trained_);
    }
  }

  std::mt19937_64 random_;  // The same on every rank.
  Communicator& group_;
  KeyedConfig config_;
  std::vector<int64_t> pool_;
  std::vector<std::vector<PlainKeyMap>> history_;  // After each step, from 0.
  std::optional<KeyMaps> maps_;
  int64_t trained_ = 0;
  int64_t unknown_ = 0;  // In the last share.
  int64_t reused_ = 0;
};

TEST_CASE("Any number of ranks, however far ahead, decide as one plain map does") {
  for (const int ranks : {1, 2, 3, 5}) {
    CAPTURE(ranks);
    std::atomic<int64_t> reused = 0;
    RunThreadGroup(ranks, [&](Communicator& group) {
      for (int seed = 0; seed < kSeeds; ++seed) {
        reused += Story(100 * ranks + seed, group).Run();
      }
    });
    CHECK(reused > 100);
  }
}

TEST_CASE("A fixed index finds each token's row, and refuses one that comes twice") {
  const std::vector<uint64_t> tokens = {7, ~uint64_t{0}, 0};
  std::vector<int64_t> ids = {0, 8, -1, 7};
  KeyIndex(tokens).Translate(ids);
  CHECK(ids == std::vector<int64_t>{2, kNoRow, 1, 0});
  CHECK_THROWS_AS(KeyIndex(std::vector<uint64_t>{7, 8, 7}), std::invalid_argument);
  CHECK_THROWS_AS(KeyShare(2, 0, 1).Restore({2, {{7, 0}, {7, 1}}}, 0), std::invalid_argument);
}

}  // namespace
}  // namespace tessera
