#include "pipeline/keyed/parcels.h"

#include <cstring>
#include <string>
#include <string_view>

namespace tessera {
namespace {

// Each list follows its length.
std::string Wrap(const Parcel& parcel) {
  std::string bytes;
  for (const std::vector<int64_t>& list : parcel) {
    const size_t length = list.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length));
    bytes.append(reinterpret_cast<const char*>(list.data()), length * sizeof(int64_t));
  }
  return bytes;
}

Parcel Unwrap(std::string_view bytes) {
  const auto take = [&bytes](void* target, size_t count) {
    if (count > 0) std::memcpy(target, bytes.data(), count);
    bytes.remove_prefix(count);
  };
  Parcel parcel;
  while (!bytes.empty()) {
    size_t length = 0;
    take(&length, sizeof(length));
    take(parcel.emplace_back(length).data(), length * sizeof(int64_t));
  }
  return parcel;
}

}  // namespace

std::vector<Parcel> ExchangeParcels(Communicator& group, std::vector<Parcel> parcels) {
  std::vector<std::string> messages(group.size());
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank != group.rank()) messages[rank] = Wrap(parcels[rank]);
  }
  messages = ExchangeMessages(group, messages);
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank != group.rank()) parcels[rank] = Unwrap(messages[rank]);
  }
  return parcels;
}

std::vector<Parcel> GatherParcels(Communicator& group, const Parcel& own) {
  return ExchangeParcels(group, std::vector<Parcel>(group.size(), own));
}

}  // namespace tessera
