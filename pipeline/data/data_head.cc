#include "pipeline/data/data_head.h"

#include <string>

#include "pipeline/data/dataset_index.h"
#include "pipeline/data/file_list.h"
#include "proto/job_spec.pb.h"

namespace tessera {
namespace {

constexpr size_t kMostFiles = 4;
constexpr int64_t kTextHeadBytes = 16 << 20;

}  // namespace

DataHead::DataHead(const v1::JobSpec& job, Split split, const AllowedRoots& roots)
    : dataset_(Open(job, split, roots, scale_)) {
  double all_bytes = 0;
  double indexed_bytes = 0;
  for (const auto& file : dataset_.index_->files) {
    const auto size = static_cast<double>(file->stamp().size);
    all_bytes += size;
    indexed_bytes += size * file->indexed_share();
  }
  scale_ *= all_bytes / indexed_bytes;
}

const std::vector<BlockSize>& DataHead::blocks() const {
  return dataset_.index_->blocks;
}

Dataset DataHead::Open(v1::JobSpec job, Split split, const AllowedRoots& roots, double& scale) {
  v1::DataSpec& data = *job.mutable_data();
  const bool reads_train = split == Split::kTrain || data.has_split();
  auto& entries = reads_train ? *data.mutable_train() : *data.mutable_eval();
  std::vector<std::string> paths;
  for (const std::string& entry : entries) {
    roots.CheckDataEntry(entry);
    const std::vector<std::string> listed = ListFiles(entry);
    paths.insert(paths.end(), listed.begin(), listed.end());
  }
  if (paths.size() > kMostFiles) {
    entries.Clear();
    for (size_t index = 0; index < kMostFiles; ++index) {
      entries.Add(std::move(paths[index * paths.size() / kMostFiles]));
    }
    scale = static_cast<double>(paths.size()) / kMostFiles;
  }
  const ReadLimits limits = {.resident_bytes = 0, .text_head_bytes = kTextHeadBytes};
  try {
    return {job, split, limits, roots};
  } catch (const EmptySplitError&) {
    // This side's rows may all lie elsewhere, as the latest ones do. The others stand in for them.
    return {job, split == Split::kTrain ? Split::kEval : Split::kTrain, limits, roots};
  }
}

}  // namespace tessera
