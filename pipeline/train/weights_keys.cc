#include "pipeline/train/weights_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "pipeline/keyed/parcels.h"

namespace tessera {

void SaveKeys(const KeyShare& share, Communicator& everyone, ExportWriter* writer,
              const std::function<void()>& beat) {
  const KeyListing listing = share.List();
  auto entry = listing.entries.begin();
  for (int64_t first = 0; first < listing.used_rows; first += kKeysPerChunk) {
    const int64_t end = std::min(first + kKeysPerChunk, listing.used_rows);
    std::vector<int64_t> rows;
    std::vector<int64_t> tokens;
    for (; entry != listing.entries.end() && entry->row < end; ++entry) {
      rows.push_back(entry->row - first);
      tokens.push_back(static_cast<int64_t>(entry->token));
    }
    std::vector<Parcel> parcels(everyone.size());
    parcels.front() = {rows, tokens};
    parcels = ExchangeParcels(everyone, std::move(parcels));
    beat();
    if (writer == nullptr) continue;

    tokens.resize(end - first);
    for (const Parcel& parcel : parcels) {
      for (size_t place = 0; place < parcel.front().size(); ++place) {
        tokens[parcel.front()[place]] = parcel.back()[place];
      }
    }
    writer->AppendKeys(tokens);
  }
}

void LoadKeys(const ReadOnlyFile& file, const StoredTensor& tokens, KeyShare& share,
              const std::function<void()>& beat) {
  KeyListing listing = {.used_rows = tokens.info.shape.front()};
  std::vector<uint64_t> chunk;
  for (int64_t row = 0; row < listing.used_rows; beat()) {
    chunk.resize(std::min(kKeysPerChunk, listing.used_rows - row));
    file.Read(tokens.offset + row * int64_t{sizeof(uint64_t)},
              std::as_writable_bytes(std::span(chunk)));
    for (const uint64_t token : chunk) {
      if (share.IsHomeOf(token)) listing.entries.push_back({token, row});
      ++row;
    }
  }
  try {
    share.Restore(std::move(listing), /*step=*/0);
  } catch (const std::invalid_argument& fault) {
    throw std::runtime_error(
        fmt::format("{}: in tensor \"{}\" of init.weights, {}. List each id only once.",
                    file.path().string(), tokens.info.name, fault.what()));
  }
}

}  // namespace tessera
