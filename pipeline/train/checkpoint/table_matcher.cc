#include "pipeline/train/checkpoint/table_matcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "pipeline/train/checkpoint/input_digests.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

// What decides the row of an id, in the last place on its way to a table.
struct IdSource {
  bool is_hashed = false;
  std::string vocabulary;
};

IdSource IdSourceOf(const v1::JobSpec& job, const JobSchema& schema, const std::string& table) {
  IdSource source;
  const auto pass = [&source](const v1::Transform& step) {
    if (step.has_hash() || step.has_cross()) source = {.is_hashed = true};
    if (step.has_vocabulary()) source = {.vocabulary = step.vocabulary().file()};
  };
  for (const SparseFeatureSchema& feature : schema.sparse) {
    if (feature.spec.embedding().table() != table) continue;
    for (const std::string& name : feature.modules) {
      const auto module = std::ranges::find(job.postproc(), name, &v1::PostprocSpec::name);
      if (module != job.postproc().end()) pass(module->transform());
    }
    std::ranges::for_each(feature.spec.transforms(), pass);
  }
  return source;
}

}  // namespace

TableMatcher::TableMatcher(const v1::TrainingRecord& saved, const v1::JobSpec& job,
                           std::string checkpoint)
    : saved_(saved),
      job_(job),
      saved_schema_(SchemaOf(saved.spec())),
      schema_(SchemaOf(job)),
      checkpoint_(std::move(checkpoint)) {}

TableMatch TableMatcher::Match(const ShardedTensor& tensor, const StateTensor& saved,
                               const StateTensor* saved_tokens) const {
  const std::string& table = tensor.table;
  const StateTensor& now = tensor.info;
  const int64_t common_rows = std::min(saved.rows, now.rows);
  const std::string resizing = fmt::format("it had {} rows of {}, and has {} rows of {}",
                                           saved.rows, saved.columns, now.rows, now.columns);
  if (saved.columns != now.columns) {
    return ApplyPolicy(table, resizing, common_rows, "vectors of another dimension cannot be kept");
  }

  const IdSource source = IdSourceOf(job_, schema_, table);
  const v1::InputDigest* before = SavedVocabularyOf(table);
  if (tensor.keys != nullptr || saved_tokens != nullptr) {
    // Its keys would be the numbers of the vocabulary's lines.
    const bool has_other_ids = before != nullptr && !source.vocabulary.empty() &&
                               DigestVocabulary(source.vocabulary).checksum() != before->checksum();
    if (!has_other_ids) return MatchKeyed(tensor, saved_tokens);
    return ApplyPolicy(table, "its vocabulary has changed", common_rows,
                       "its keys are the numbers of that vocabulary's entries");
  }
  if (before != nullptr && !source.vocabulary.empty()) {
    if (!BeginsWith(source.vocabulary, *before)) {
      return ApplyPolicy(table, "its vocabulary has changed, and not just at its end", common_rows,
                         nullptr);
    }
    // Unknown ids have the row after the entries.
    const int64_t entries = DigestVocabulary(source.vocabulary).entries();
    if (before->entries() < std::min(entries, saved.rows) && entries < now.rows) {
      return {
          {{.count = before->entries()}, {.count = 1, .from = before->entries(), .to = entries}},
          fmt::format("the rows of {} entries and of unknown ids: its vocabulary has grown to {}",
                      before->entries(), entries)};
    }
  }
  if (saved.rows == now.rows) return {{{.count = now.rows}}};
  return ApplyPolicy(
      table, resizing, common_rows,
      source.is_hashed ? "its ids are hashed, so another size moves them all" : nullptr);
}

// Only the rows in use are loaded, so the others start as they would in a new job.
TableMatch TableMatcher::MatchKeyed(const ShardedTensor& tensor,
                                    const StateTensor* saved_tokens) const {
  const int64_t capacity = tensor.info.rows;
  if (tensor.keys == nullptr || saved_tokens == nullptr) {
    return ApplyPolicy(tensor.table,
                       saved_tokens == nullptr ? "it has become keyed" : "it is no longer keyed",
                       capacity, "ids find their rows in another way");
  }
  const int64_t ids = saved_tokens->rows;
  if (ids <= capacity) return {{{.count = ids}}};
  return ApplyPolicy(tensor.table,
                     fmt::format("it held {} ids, and has room for {}", ids, capacity), capacity,
                     nullptr);
}

const v1::InputDigest* TableMatcher::SavedVocabularyOf(const std::string& table) const {
  const std::vector<std::string> files = VocabularyFilesOf(saved_.spec());
  const auto file =
      std::ranges::find(files, IdSourceOf(saved_.spec(), saved_schema_, table).vocabulary);
  const auto index = static_cast<int>(file - files.begin());
  return file != files.end() && index < saved_.vocabularies_size() ? &saved_.vocabularies(index)
                                                                   : nullptr;
}

TableMatch TableMatcher::ApplyPolicy(const std::string& table, const std::string& change,
                                     int64_t common_rows, const char* obstacle) const {
  const v1::InitSpec::Resized policy = job_.init().resized_tables();
  if (policy == v1::InitSpec::START_FRESH) return {.remark = change};
  if (policy == v1::InitSpec::KEEP_ROWS && obstacle == nullptr) {
    return {{{.count = common_rows}}, fmt::format("the first {} rows: {}", common_rows, change)};
  }
  throw std::runtime_error(fmt::format(
      "init.checkpoint: table \"{}\" is not as it was in {}: {}. Undo that, or set "
      "init.resized_tables to {}.",
      table, checkpoint_, change,
      obstacle == nullptr ? "keep_rows to load the rows that both have, or to start_fresh"
                          : fmt::format("start_fresh; {}", obstacle)));
}

std::string DescribeResizing(const StateTensor& saved, const StateTensor& now) {
  return fmt::format("its shape was {} and is {}", FormatShape(saved.shape),
                     FormatShape(now.shape));
}

}  // namespace tessera
