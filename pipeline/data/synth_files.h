#pragma once

#include <filesystem>

#include "pipeline/data/row_range.h"
#include "pipeline/data/synth.h"

namespace tessera {

// Between the items of a list in a text file.
inline constexpr char kSynthSeparator = '|';

// Writes `range` of the synthetic log in `options.format`, a few megabytes at a time.
void WriteSynthFile(const SynthOptions& options, RowRange range, const std::filesystem::path& path);

}  // namespace tessera
