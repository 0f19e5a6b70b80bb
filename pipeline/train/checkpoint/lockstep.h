#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

// To be called whenever long work has come further.
using Headway = std::function<void()>;

// Lets every rank do work of its own, however long that takes, while the group's deadline still
// finds a rank that is stuck: as long as the work makes headway, the ranks meet now and then.
//
// `work` returns a complaint, or nothing. All ranks get the lowest rank's.
std::string RunInLockstep(Communicator& host_group, double timeout_seconds, const Headway& beat,
                          const std::function<std::string(const Headway&)>& work);

// Returns every rank's value.
template <typename T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> AllGatherValues(Communicator& host_group, const T& own) {
  const std::vector<std::string> messages =
      AllGather(host_group, std::string(reinterpret_cast<const char*>(&own), sizeof(T)));
  std::vector<T> values(messages.size());
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    std::memcpy(&values[rank], messages[rank].data(), sizeof(T));
  }
  return values;
}

}  // namespace tessera
