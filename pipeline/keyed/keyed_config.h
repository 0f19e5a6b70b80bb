#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace tessera {

namespace v1 {
class JobSpec;
}  // namespace v1

struct KeyedFeature {
  int32_t index = 0;  // Among a batch's keys.
  bool is_sequence = false;
};

struct KeyedTableConfig {
  std::string name;
  int32_t table = 0;  // Among all of the job's tables.
  std::vector<KeyedFeature> features;
  int64_t capacity = 0;
  bool evicts = true;
  int64_t admit_after = 1;
  int64_t max_waiting = 0;  // Ids whose counts are remembered, if `admit_after` is above 1.
};

struct KeyedConfig {
  std::vector<KeyedTableConfig> tables;
  // From this batch on, lookups come before the previous step has ended.
  int64_t first_early_batch = std::numeric_limits<int64_t>::max();
};

// Of a normalized job.
KeyedConfig KeyedConfigOf(const v1::JobSpec& job);

// About how much of the host's memory the maps take once they are full, over all ranks. Each rank
// has an equal share.
double KeyMapBytes(const KeyedConfig& config);

}  // namespace tessera
