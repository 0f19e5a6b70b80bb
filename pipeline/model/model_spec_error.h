#pragma once

#include <string>
#include <utility>
#include <vector>

#include "serializer/module_config.h"

namespace tessera {

// A job's `model` cannot be built. what() gives the cause and the remedy.
class ModelSpecError : public ModuleError {
 public:
  // A name that stands for nothing, and those that would.
  struct UnknownName {
    std::string typed;
    std::vector<std::string> known;
  };

  ModelSpecError(std::string field, const std::string& message, UnknownName unknown = {})
      : ModuleError(message), field_(std::move(field)), unknown_(std::move(unknown)) {}

  // A path such as `model.graph.blocks[2].inputs`.
  const std::string& field() const { return field_; }
  const UnknownName& unknown() const { return unknown_; }

 private:
  std::string field_;
  UnknownName unknown_;
};

}  // namespace tessera
