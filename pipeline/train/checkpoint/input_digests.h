#pragma once

#include <string>
#include <vector>

#include "pipeline/train/checkpoint/lockstep.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

v1::InputDigest DigestVocabulary(const std::string& path);
// Whether the file is that vocabulary, perhaps with more at its end.
bool BeginsWith(const std::string& path, const v1::InputDigest& vocabulary);

// Fills in the record's `train_files` and `vocabularies`, for its `spec`. Of the data it reads
// about 64 MiB: all of it if that is enough, and else samples spread over each file.
void DigestInputs(const std::vector<std::string>& train_files, const Headway& headway,
                  v1::TrainingRecord& record);

// How the files of `now` differ from those of `saved`, for people. Their paths do not count.
std::vector<std::string> CompareInputs(const v1::TrainingRecord& saved,
                                       const v1::TrainingRecord& now);

}  // namespace tessera
