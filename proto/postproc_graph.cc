#include "proto/postproc_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace tessera {
namespace {

// Bounds the recursion, and the length of a path in a message.
constexpr int kLongestChain = 100;

std::string Through(const std::string& path, const std::string& module) {
  return fmt::format("{}{}module \"{}\"", path, path.empty() ? "" : " -> ", module);
}

// Walks from the features to the columns, depth first, and adds each module after those it reads.
class Resolver {
 public:
  explicit Resolver(const v1::JobSpec& job) : job_(job), listed_(job.postproc_size()) {}

  PostprocGraph Resolve() && {
    for (int index = 0; index < job_.postproc_size(); ++index) {
      Declare(index);
    }
    for (int entry = 0; entry < job_.features_size(); ++entry) {
      for (const std::string& column : job_.features(entry).columns()) {
        AddFeature(entry, column);
      }
    }
    for (int index = 0; index < job_.postproc_size(); ++index) {
      AddListed(index, "");
    }
    return std::move(graph_);
  }

 private:
  // An entry of `postproc`.
  struct Listed {
    std::vector<std::string> outputs;
    bool is_entered = false;
    std::optional<int> first_value;
  };

  struct Output {
    int listed = 0;
    int place = 0;  // Among its module's outputs.
  };

  void Declare(int index) {
    const v1::PostprocSpec& spec = job_.postproc(index);
    const std::string field = fmt::format("postproc[{}]", index);
    if (!module_names_.insert(spec.name()).second) {
      throw PostprocError(field + ".name",
                          fmt::format("two modules are named \"{}\". Rename one.", spec.name()));
    }
    std::vector<std::string>& outputs = listed_[index].outputs;
    outputs.assign(spec.outputs().begin(), spec.outputs().end());
    if (outputs.empty()) outputs.push_back(spec.name());
    const bool is_cross = spec.transform().has_cross();
    if (std::ssize(outputs) != (is_cross ? 1 : spec.inputs_size())) {
      throw PostprocError(field + ".outputs",
                          is_cross ? "a cross makes one output of all its inputs. Name only one."
                                   : fmt::format("it needs one name for each of the {} inputs, but "
                                                 "has {}. List them in the inputs' order.",
                                                 spec.inputs_size(), spec.outputs_size()));
    }
    for (int place = 0; place < std::ssize(outputs); ++place) {
      const auto [entry, is_new] = outputs_.try_emplace(outputs[place], Output{index, place});
      if (is_new) continue;
      throw PostprocError(field + ".outputs",
                          fmt::format("\"{}\" is already an output of module \"{}\". Rename one.",
                                      outputs[place], job_.postproc(entry->second.listed).name()));
    }
    for (const std::string& input : spec.inputs()) {
      const auto output = outputs_.find(input);
      if (output == outputs_.end() || output->second.listed != index) continue;
      throw PostprocError(field + ".outputs",
                          fmt::format("the output \"{}\" would hide the input of that name. Give "
                                      "the output another name; by default it has the module's.",
                                      input));
    }
  }

  int AddValue(PostprocGraph::Value value) {
    graph_.values.push_back(std::move(value));
    return static_cast<int>(graph_.values.size()) - 1;
  }

  int AddModule(PostprocGraph::Module module, const std::vector<int>& inputs) {
    const int index = static_cast<int>(graph_.modules.size());
    graph_.modules.push_back(std::move(module));
    for (const int input : inputs) {
      if (!graph_.values[input].module) graph_.values[input].reader = index;
    }
    return index;
  }

  // The output of that name, or else a new reading of the column. `path` leads to the reader.
  int Read(const std::string& name, const std::string& separator, const std::string& field,
           const std::string& path) {
    const auto output = outputs_.find(name);
    if (output == outputs_.end()) {
      return AddValue({.name = name, .field = field, .separator = separator});
    }
    return AddListed(output->second.listed, path) + output->second.place;
  }

  // Returns the module's first output.
  int AddListed(int index, const std::string& path_to_reader) {
    Listed& listed = listed_[index];
    if (listed.first_value) return *listed.first_value;
    const v1::PostprocSpec& spec = job_.postproc(index);
    const std::string field = fmt::format("postproc[{}]", index);
    const std::string path = Through(path_to_reader, spec.name());
    if (std::exchange(listed.is_entered, true)) {
      throw PostprocError(field + ".inputs",
                          fmt::format("the modules form a cycle: {}. Let one of them read a column "
                                      "of the data instead.",
                                      path));
    }
    if (++depth_ > kLongestChain) {
      throw PostprocError(
          field,
          fmt::format("over {} modules read one another in a row. Use fewer.", kLongestChain));
    }
    std::vector<int> inputs;
    for (const std::string& input : spec.inputs()) {
      inputs.push_back(Read(input, spec.separator(), field + ".inputs", path));
    }
    --depth_;
    const int module =
        AddModule({spec.name(), field + ".transform", path, spec.transform()}, inputs);
    listed.first_value = static_cast<int>(graph_.values.size());
    for (size_t place = 0; place < listed.outputs.size(); ++place) {
      AddValue({.name = listed.outputs[place],
                .field = field + ".outputs",
                .module = module,
                .inputs = spec.transform().has_cross() ? inputs : std::vector{inputs[place]}});
    }
    return *listed.first_value;
  }

  // `C1.hash`, or `C1.hash.2` and so on if that is taken.
  std::string NewModuleName(const std::string& column, const v1::Transform& transform) {
    const std::string plain = column + "." + KindName(transform);
    std::string name = plain;
    int& count = name_counts_.try_emplace(plain, 1).first->second;
    while (!module_names_.insert(name).second) {
      name = fmt::format("{}.{}", plain, ++count);
    }
    return name;
  }

  void AddFeature(int entry, const std::string& column) {
    const v1::FeatureSpec& spec = job_.features(entry);
    const std::string field = fmt::format("features[{}]", entry);
    const std::string start = fmt::format("feature \"{}\"", column);
    std::vector<PostprocGraph::Module> chain;
    PostprocGraph::Feature feature = {.name = column, .entry = entry};
    std::string weights = spec.weights();
    std::string weights_field = field + ".weights";
    for (int index = 0; index < spec.transforms_size(); ++index) {
      const v1::Transform& transform = spec.transforms(index);
      const std::string transform_field = fmt::format("{}.transforms[{}]", field, index);
      if (!IsTrained(transform)) {
        chain.push_back({NewModuleName(column, transform), transform_field, "", transform});
      } else if (transform.has_time_decay()) {
        feature.weights_are_ages = true;
        weights = transform.time_decay().ages();
        weights_field = transform_field + ".time_decay.ages";
      }
    }
    std::string path = start;
    for (PostprocGraph::Module& module : std::views::reverse(chain)) {
      path = Through(path, module.name);
      module.path = path;
    }
    feature.value = Read(column, spec.separator(), field + ".columns", path);
    for (const PostprocGraph::Module& link : chain) {
      const int module = AddModule(link, {feature.value});
      feature.value = AddValue(
          {.name = link.name, .field = link.field, .module = module, .inputs = {feature.value}});
    }
    if (!weights.empty()) {
      // Weights are split like their ids, also where a module reads those.
      const std::string separator =
          spec.separator().empty() ? graph_.values[graph_.ChainTo(feature.value).front()].separator
                                   : spec.separator();
      feature.weights = Read(weights, separator, weights_field, start);
    }
    graph_.features.push_back(std::move(feature));
  }

  const v1::JobSpec& job_;
  std::vector<Listed> listed_;
  std::unordered_map<std::string, Output> outputs_;
  std::unordered_set<std::string> module_names_;
  std::unordered_map<std::string, int> name_counts_;
  int depth_ = 0;
  PostprocGraph graph_;
};

}  // namespace

std::vector<int> PostprocGraph::ChainTo(int value) const {
  std::vector<int> chain = {value};
  while (values[value].module && !TransformOf(value).has_cross()) {
    value = values[value].inputs.front();
    chain.push_back(value);
  }
  std::ranges::reverse(chain);
  return chain;
}

std::vector<int> PostprocGraph::ModulesOf(const Feature& feature) const {
  std::set<int> needed;
  std::set<int> waiting = {feature.value, feature.weights.value_or(feature.value)};
  while (!waiting.empty()) {
    // Inputs come earlier, so taking the last one visits each value once.
    const Value& value = values[*waiting.rbegin()];
    waiting.erase(std::prev(waiting.end()));
    if (value.module) needed.insert(*value.module);
    waiting.insert(value.inputs.begin(), value.inputs.end());
  }
  return {needed.begin(), needed.end()};
}

std::string KindName(const v1::Transform& transform) {
  const auto* field = v1::Transform::descriptor()->FindFieldByNumber(transform.kind_case());
  return field == nullptr ? "" : std::string(field->name());
}

bool IsTrained(const v1::Transform& transform) {
  return transform.has_position_weights() || transform.has_time_decay() || transform.has_top_k();
}

PostprocGraph ResolvePostproc(const v1::JobSpec& job) {
  return Resolver(job).Resolve();
}

}  // namespace tessera
