// What each output of a model learns.

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

constexpr int kMaxHeads = 64;
// The loss is summed in single precision.
constexpr double kLargestWeight = 1e30;

void NormalizeHead(v1::HeadSpec& spec, const HeadSchema& head, const std::string& path) {
  if (head.label.empty()) {
    throw SpecError(path + ".label",
                    "it is missing. Name the column that this head learns, here or in data.label.");
  }
  CheckNumber(path + ".weight", head.weight, 0, kLargestWeight);
  spec.set_name(head.name);
  spec.set_label(head.label);
  if (head.threshold) spec.set_threshold(*head.threshold);
  spec.set_loss(head.loss);
  spec.set_weight(head.weight);
}

void NormalizeListed(google::protobuf::RepeatedPtrField<v1::HeadSpec>& listed,
                     const std::vector<HeadSchema>& heads, const std::string& field) {
  if (listed.size() > kMaxHeads) {
    throw SpecError(field,
                    fmt::format("there are {} heads. Use at most {}.", listed.size(), kMaxHeads));
  }
  std::set<std::string> names;
  for (int index = 0; index < listed.size(); ++index) {
    const std::string path = ElementPath(field, index);
    NormalizeHead(listed[index], heads[index], path);
    if (names.insert(heads[index].name).second) continue;
    throw SpecError(path + ".name",
                    fmt::format("two heads are named \"{}\". Give each a name of its own; by "
                                "default it has its label's.",
                                heads[index].name));
  }
  if (std::ranges::any_of(heads, [](const HeadSchema& head) { return head.weight > 0; })) return;
  throw SpecError(field, "every head has weight 0, so nothing would be learned. Raise one.");
}

}  // namespace

void NormalizeHeads(v1::JobSpec& job) {
  const std::vector<HeadSchema> heads = HeadsOf(job);
  const v1::DataSpec& data = job.data();
  if (!job.model().graph().heads().empty()) {
    NormalizeListed(*job.mutable_model()->mutable_graph()->mutable_heads(), heads,
                    "model.graph.heads");
  } else if (!job.model().exported().heads().empty()) {
    NormalizeListed(*job.mutable_model()->mutable_exported()->mutable_heads(), heads,
                    "model.exported.heads");
  } else if (data.label().empty() && !job.model().has_two_tower()) {
    throw SpecError("data.label", "it is missing. Name the column that holds the label.");
  }
  const auto takes_threshold = [&data](const HeadSchema& head) {
    return !head.label.empty() && head.label == data.label() &&
           head.threshold == data.label_threshold();
  };
  if (!data.has_label_threshold() || std::ranges::any_of(heads, takes_threshold)) return;
  throw SpecError("data.label_threshold",
                  "it applies to data.label in heads that name no label and no threshold, and "
                  "there is none. Remove it, or give a head its own threshold.");
}

}  // namespace tessera
