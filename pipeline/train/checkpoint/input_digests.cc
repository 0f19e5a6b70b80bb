#include "pipeline/train/checkpoint/input_digests.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <limits>
#include <span>

#include "pipeline/data/vocabulary.h"
#include "pipeline/model/exported/exported_module.h"
#include "pipeline/model/model_tree.h"
#include "proto/job_schema.h"
#include "proto/message_text.h"
#include "serializer/file.h"

namespace tessera {
namespace {

using Digests = google::protobuf::RepeatedPtrField<v1::InputDigest>;

// These are part of the checkpoint's format.
constexpr int64_t kSampleBytes = 64 << 10;
constexpr int64_t kSamplesInAll = 1024;
constexpr int64_t kLeastSamplesOfFile = 3;

constexpr int64_t kAll = std::numeric_limits<int64_t>::max();
constexpr size_t kMaxPathBytes = 4096;

// The samples run from the file's first byte to its last.
v1::InputDigest DigestOf(const std::string& path, int64_t most_samples, int64_t most_bytes = kAll) {
  const ReadOnlyFile file(path);
  const int64_t size = std::min(file.size(), most_bytes);
  const int64_t blocks = (size + kSampleBytes - 1) / kSampleBytes;
  const int64_t samples = std::min(blocks, most_samples);
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  std::vector<std::byte> bytes;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t block = samples == blocks ? sample : sample * (blocks - 1) / (samples - 1);
    bytes.resize(std::min(kSampleBytes, size - block * kSampleBytes));
    file.Read(block * kSampleBytes, bytes);
    XXH3_64bits_update(&state, bytes.data(), bytes.size());
  }
  v1::InputDigest digest;
  digest.set_path(ToMessageText(path, kMaxPathBytes));
  digest.set_bytes(size);
  digest.set_checksum(XXH3_64bits_digest(&state));
  return digest;
}

void CompareFiles(const Digests& saved, const Digests& now, std::vector<std::string>& differences) {
  for (int index = 0; index < std::min(saved.size(), now.size()); ++index) {
    const v1::InputDigest& before = saved[index];
    const v1::InputDigest& after = now[index];
    if (before.bytes() == after.bytes() && before.checksum() == after.checksum()) continue;
    differences.push_back(
        before.path() == after.path()
            ? fmt::format("{} has changed", after.path())
            : fmt::format("{} is not the same as {} was", after.path(), before.path()));
  }
}

}  // namespace

v1::InputDigest DigestVocabulary(const std::string& path) {
  v1::InputDigest digest = DigestOf(path, kAll);
  digest.set_entries(Vocabulary(path).size());
  return digest;
}

bool BeginsWith(const std::string& path, const v1::InputDigest& vocabulary) {
  return DigestOf(path, kAll, vocabulary.bytes()).checksum() == vocabulary.checksum();
}

void DigestInputs(const std::vector<std::string>& train_files, const Headway& headway,
                  v1::TrainingRecord& record) {
  const int64_t samples = std::max(kLeastSamplesOfFile, kSamplesInAll / std::ssize(train_files));
  for (const std::string& path : train_files) {
    *record.add_train_files() = DigestOf(path, samples);
    headway();
  }
  for (const std::string& path : VocabularyFilesOf(record.spec())) {
    *record.add_vocabularies() = DigestVocabulary(path);
    headway();
  }
}

std::vector<std::string> CompareInputs(const v1::TrainingRecord& saved,
                                       const v1::TrainingRecord& now) {
  std::vector<std::string> differences;
  if (saved.train_rows() != now.train_rows()) {
    differences.push_back(
        fmt::format("data.train had {} rows and has {}", saved.train_rows(), now.train_rows()));
  }
  if (saved.train_files_size() != now.train_files_size()) {
    differences.push_back(fmt::format("data.train had {} files and has {}",
                                      saved.train_files_size(), now.train_files_size()));
  } else {
    CompareFiles(saved.train_files(), now.train_files(), differences);
  }
  CompareFiles(saved.vocabularies(), now.vocabularies(), differences);
  if (now.spec().model().has_exported() &&
      ExportedProgramOf(*RebuildModel(saved.model())->architecture()) !=
          ExportedProgramOf(*RebuildModel(now.model())->architecture())) {
    differences.emplace_back("model.exported.file computes something else");
  }
  return differences;
}

}  // namespace tessera
