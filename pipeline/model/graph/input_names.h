#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "pipeline/model/graph/wiring.h"

namespace tessera {

// The part of a job that reads some inputs, for messages.
struct InputReader {
  std::string field;  // Such as `model.graph.blocks[2].inputs`.
  std::string title;  // Such as `block "top"`.

  // Throws ModelSpecError.
  [[noreturn]] void Refuse(const std::string& cause_and_remedy) const;
};

// What the names among a job's `inputs` stand for.
//
// A column's name gives all features that read it, dense ones first; `COLUMN@TABLE` and
// `COLUMN@dense` choose among them. Unless columns have these names, `dense` gives all dense
// features and `sparse` all pooled ones.
class InputNames {
 public:
  InputNames(std::vector<std::string> dense, const std::vector<EmbeddedFeature>& sparse);

  bool Has(const std::string& name) const { return names_.contains(name); }
  // Makes a name known before its block is built.
  void Announce(const std::string& block) { names_[block]; }
  void Define(const std::string& block, ValueSource output);

  // Notes that they are read.
  const JoinedSources& Resolve(const std::string& name, const InputReader& reader);
  // The name of that value alone.
  std::string NameOf(ValueSource source) const;
  // Throws ModelSpecError for `field` if no name that was resolved stands for some feature.
  void RequireFeaturesRead(const std::string& field) const;

 private:
  struct ValueName {
    std::string plain;
    std::string qualified;
  };

  void AddFeature(ValueSource source, std::string column, const std::string& qualifier);

  std::map<std::string, JoinedSources> names_;
  std::map<ValueSource, ValueName> values_;
  std::set<ValueSource> read_;
};

}  // namespace tessera
