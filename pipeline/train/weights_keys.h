#pragma once

// A keyed table's ids in a file of weights: the tokens of its first rows, in their order.

#include <cstdint>
#include <functional>

#include "pipeline/comm/communicator.h"
#include "pipeline/keyed/key_share.h"
#include "serializer/export_writer.h"
#include "serializer/safetensors.h"

namespace tessera {

// Every rank calls it. `writer` is null on all ranks but 0.
void SaveKeys(const KeyShare& share, Communicator& everyone, ExportWriter* writer,
              const std::function<void()>& beat);

// All of them count as last used just before the job. `tokens` is a list of 64-bit integers.
void LoadKeys(const ReadOnlyFile& file, const StoredTensor& tokens, KeyShare& share,
              const std::function<void()>& beat);

}  // namespace tessera
