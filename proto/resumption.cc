#include "proto/resumption.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cctype>
#include <string_view>
#include <vector>

#include "proto/optimizer_changes.h"

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kMostListed = 8;
constexpr int kSingular = -1;

void ForgetVocabularyPath(v1::Transform& transform) {
  if (transform.has_vocabulary()) transform.mutable_vocabulary()->clear_file();
}

// What decides the model, and which samples a step trains on.
v1::JobSpec Essentials(const v1::JobSpec& job) {
  v1::JobSpec kept;
  kept.set_seed(job.seed());
  *kept.mutable_data() = job.data();
  kept.mutable_data()->clear_train();
  kept.mutable_data()->clear_eval();
  kept.mutable_data()->clear_max_bad_rows();
  kept.mutable_data()->clear_group();
  // An empty one says as much as none.
  kept.mutable_data()->mutable_text();
  *kept.mutable_features() = job.features();
  for (v1::FeatureSpec& feature : *kept.mutable_features()) {
    feature.clear_literal();
    if (feature.has_embedding()) {
      feature.mutable_embedding()->clear_sharding();
      feature.mutable_embedding()->clear_optimizer();
    }
    std::ranges::for_each(*feature.mutable_transforms(), ForgetVocabularyPath);
  }
  *kept.mutable_postproc() = job.postproc();
  for (v1::PostprocSpec& module : *kept.mutable_postproc()) {
    ForgetVocabularyPath(*module.mutable_transform());
  }
  *kept.mutable_model() = job.model();
  if (kept.model().has_exported()) kept.mutable_model()->mutable_exported()->clear_file();
  kept.mutable_train()->set_batch_size(job.train().batch_size());
  return kept;
}

std::string ValueText(const Message& message, const FieldDescriptor& field, int index) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  printer.PrintFieldValueToString(message, &field, index, &text);
  if (field.enum_type() != nullptr) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  }
  return field.message_type() == nullptr ? text : "{ " + text + "}";
}

std::string FieldText(const Message& message, const FieldDescriptor& field) {
  const auto& reflection = *message.GetReflection();
  if (!field.is_repeated()) {
    const bool is_absent = field.has_presence() && !reflection.HasField(message, &field);
    return is_absent ? "absent" : ValueText(message, field, kSingular);
  }
  std::vector<std::string> values(reflection.FieldSize(message, &field));
  for (int index = 0; index < std::ssize(values); ++index) {
    values[index] = ValueText(message, field, index);
  }
  return fmt::format("[{}]", fmt::join(values, ", "));
}

// Lists of these are too long to quote whole.
bool IsPartOfModel(const FieldDescriptor& field) {
  return field.is_repeated() && (field.message_type() == v1::BlockSpec::descriptor() ||
                                 field.message_type() == v1::HeadSpec::descriptor());
}

class Comparison {
 public:
  const std::vector<std::string>& differences() const { return differences_; }

  // A job's messages nest only as deep as its schema.
  void CompareMessages(const Message& saved, const Message& now, const std::string& prefix) {
    const auto& reflection = *saved.GetReflection();
    for (int index = 0; index < saved.GetDescriptor()->field_count(); ++index) {
      const FieldDescriptor& field = *saved.GetDescriptor()->field(index);
      const std::string path = prefix + std::string(field.name());
      if (field.message_type() != nullptr && !field.is_repeated() &&
          reflection.HasField(saved, &field) && reflection.HasField(now, &field)) {
        CompareMessages(reflection.GetMessage(saved, &field), reflection.GetMessage(now, &field),
                        path + ".");
      } else if (IsPartOfModel(field) &&
                 reflection.FieldSize(saved, &field) == reflection.FieldSize(now, &field)) {
        for (int place = 0; place < reflection.FieldSize(now, &field); ++place) {
          CompareMessages(reflection.GetRepeatedMessage(saved, &field, place),
                          reflection.GetRepeatedMessage(now, &field, place),
                          fmt::format("{}[{}].", path, place));
        }
      } else {
        CompareTexts(path, FieldText(saved, field), FieldText(now, field));
      }
    }
  }

  // Entries go by name, since their places in a normalized job are not those of its file.
  template <typename Entries, typename NameOf>
  void CompareByName(std::string_view kind, const Entries& saved, const Entries& now,
                     NameOf name_of) {
    const size_t before = differences_.size();
    for (const auto& entry : saved) {
      if (std::ranges::find(now, name_of(entry), name_of) != now.end()) continue;
      differences_.push_back(fmt::format("{} \"{}\" is gone", kind, name_of(entry)));
    }
    for (const auto& entry : now) {
      if (std::ranges::find(saved, name_of(entry), name_of) != saved.end()) continue;
      differences_.push_back(fmt::format("{} \"{}\" is new", kind, name_of(entry)));
    }
    if (differences_.size() > before) return;
    if (!std::ranges::equal(saved, now, {}, name_of, name_of)) {
      differences_.push_back(fmt::format("the {}s are in another order", kind));
      return;
    }
    for (int index = 0; index < saved.size(); ++index) {
      CompareMessages(saved[index], now[index],
                      fmt::format("{} \"{}\": ", kind, name_of(now[index])));
    }
  }

  void CompareTexts(const std::string& path, const std::string& saved, const std::string& now) {
    if (saved != now) differences_.push_back(fmt::format("{} was {} and is {}", path, saved, now));
  }

 private:
  std::vector<std::string> differences_;
};

}  // namespace

std::string WhyNotResumable(const v1::JobSpec& saved, const v1::JobSpec& job,
                            const std::string& path) {
  v1::JobSpec then = Essentials(saved);
  v1::JobSpec now = Essentials(job);
  Comparison comparison;
  comparison.CompareByName("feature", then.features(), now.features(), [](const auto& feature) {
    return feature.columns().empty() ? std::string_view() : std::string_view(feature.columns(0));
  });
  comparison.CompareByName("postproc module", then.postproc(), now.postproc(),
                           [](const auto& module) { return std::string_view(module.name()); });
  for (v1::JobSpec* compared : {&then, &now}) {
    compared->clear_features();
    compared->clear_postproc();
  }
  comparison.CompareMessages(then, now, "");
  for (const OptimizerChange& change : OptimizerChangesBetween(saved, job)) {
    comparison.CompareTexts(change.subject, change.saved, change.now);
  }
  if (!comparison.differences().empty()) return CannotResume(path, comparison.differences());
  const std::string schedule = WhyScheduleCannotResume(saved, job);
  return schedule.empty() ? "" : fmt::format("the job cannot resume from {}: {}", path, schedule);
}

std::string CannotResume(const std::string& path, std::vector<std::string> differences) {
  if (differences.size() > kMostListed) {
    const size_t rest = differences.size() - kMostListed;
    differences.resize(kMostListed);
    differences.push_back(fmt::format("and {} more", rest));
  }
  return fmt::format(
      "the job cannot resume from {}: {}. Undo the change; or choose another --out, with "
      "init.checkpoint set to this checkpoint if the new job should start from its weights.",
      path, fmt::join(differences, "; "));
}

}  // namespace tessera
