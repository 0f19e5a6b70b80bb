#include "pipeline/embedding/replica_sync.h"

#include <algorithm>
#include <chrono>

namespace tessera {
namespace {

constexpr int64_t kPortionFloats = 8 << 20;
constexpr bool kWithState = true;
constexpr bool kWeightsOnly = false;

}  // namespace

ReplicaSync::ReplicaSync(Device& device, const LocalTables& tables, ReplicaPeers peers)
    : device_(device),
      tiles_(tables.tiles()),
      peers_(peers),
      union_(device, tiles_, peers),
      touched_(device, tiles_),
      touched_copy_(device, tiles_),
      lists_(device),
      packed_(device),
      workspace_(device),
      squares_(device, 2 * sizeof(float)) {}

void ReplicaSync::Initialize(StreamHandle stream) {
  touched_.Initialize(stream);
}

void ReplicaSync::NoteUpdate(const Lookup& lookup, StreamHandle stream) {
  touched_.AddLookup(lookup, stream);
}

std::vector<RowList> ReplicaSync::Sync(int64_t step, Stream& stream) {
  // The step itself is not part of the sync's time.
  RunAndWait(device_, stream, [](StreamHandle) {});
  const auto start = std::chrono::steady_clock::now();
  std::vector<RowList> lists = union_.Find(touched_, kWithState, stream);
  stats_.squared_drift = 0;
  stats_.squared_average = 0;
  for (const Portion& portion : Divide(lists, kWithState)) {
    Average(portion, kWithState, step, nullptr, stream);
    stats_.bytes += portion.floats * SizeOf(Dtype::kFp32);
    stats_.squared_drift += squares_.host<float>()[0];
    stats_.squared_average += squares_.host<float>()[1];
  }
  stream.Run([this](StreamHandle handle) { touched_.Clear(handle); });

  ++stats_.syncs;
  stats_.bytes += union_.sent_bytes();
  for (const RowList& list : lists) {
    stats_.rows += list.count;
  }
  stats_.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return lists;
}

void ReplicaSync::WithAverage(int64_t step, Stream& stream, const std::function<void()>& look) {
  const std::vector<Portion> portions = Divide(PeekAtUnion(kWeightsOnly, stream), kWeightsOnly);
  std::vector<std::vector<float>> kept;
  for (const Portion& portion : portions) {
    Average(portion, kWeightsOnly, step, kept.emplace_back(portion.floats).data(), stream);
  }
  look();
  for (size_t index = 0; index < portions.size(); ++index) {
    Restore(portions[index], kept[index].data(), stream);
  }
}

std::vector<RowSelection> ReplicaSync::FindDifferences(Stream& stream) {
  std::vector<RowSelection> differences(tiles_.size);
  for (const RowList& list : PeekAtUnion(kWithState, stream)) {
    RowSelection& selection = differences[list.tile];
    selection.is_whole = list.rows == nullptr;
    if (!selection.is_whole) selection.rows = DownloadRows(list, device_, stream);
  }
  return differences;
}

// On a copy, or the peers' rows would sway which tiles the next sync takes whole.
std::vector<RowList> ReplicaSync::PeekAtUnion(bool with_state, Stream& stream) {
  stream.Run([this](StreamHandle handle) { touched_copy_.CopyFrom(touched_, handle); });
  return union_.Find(touched_copy_, with_state, stream);
}

std::vector<ReplicaSync::Portion> ReplicaSync::Divide(const std::vector<RowList>& lists,
                                                      bool with_state) const {
  std::vector<Portion> portions;
  for (const RowList& list : lists) {
    const int32_t width = tiles_.host[list.tile].width;
    const OptimizerKind optimizer = PackedOptimizer(tiles_.host[list.tile], with_state);
    const int64_t most = std::max<int64_t>(1, kPortionFloats / PackedFloats(1, width, optimizer));
    for (int64_t first = 0; first < list.count; first += most) {
      const int64_t count = std::min(most, list.count - first);
      const int64_t floats = PackedFloats(count, width, optimizer);
      if (portions.empty() || portions.back().floats + floats > kPortionFloats) {
        portions.emplace_back();
      }
      Portion& portion = portions.back();
      portion.lists.push_back({.rows = list.rows == nullptr ? nullptr : list.rows + first,
                               .first_row = first,
                               .count = count,
                               .packed_offset = portion.floats,
                               .tile = list.tile});
      portion.floats += floats;
    }
  }
  return portions;
}

PackedRows ReplicaSync::Stage(const Portion& portion, bool with_state) {
  lists_.Resize(portion.lists.size() * sizeof(RowList));
  std::ranges::copy(portion.lists, lists_.host<RowList>());
  packed_.Reserve(portion.floats * sizeof(float));
  const PackedRows rows = {tiles_, lists_.mirrored<RowList>(0, portion.lists.size()), with_state,
                           packed_.data<float>()};
  workspace_.Reserve(device_.kernels().UnpackWorkspaceBytes(rows));
  return rows;
}

void ReplicaSync::Average(const Portion& portion, bool with_state, int64_t step, float* kept,
                          Stream& stream) {
  const PackedRows rows = Stage(portion, with_state);
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    lists_.Upload(handle);
    device_.kernels().PackRows(rows, handle);
    if (kept != nullptr) device_.Copy(rows.packed, kept, portion.floats * sizeof(float), handle);
    peers_.device->AllReduce(rows.packed, portion.floats, handle);
    device_.kernels().UnpackRows(rows, static_cast<float>(peers_.device->size()), step,
                                 squares_.device<float>(), workspace_.data(), handle);
    squares_.Download(handle);
  });
}

// A half table's own values are exact as floats, so rounding leaves them as they are.
void ReplicaSync::Restore(const Portion& portion, const float* kept, Stream& stream) {
  const PackedRows rows = Stage(portion, kWeightsOnly);
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    lists_.Upload(handle);
    device_.Copy(kept, rows.packed, portion.floats * sizeof(float), handle);
    device_.kernels().UnpackRows(rows, /*divisor=*/1, /*step=*/0, squares_.device<float>(),
                                 workspace_.data(), handle);
  });
}

}  // namespace tessera
