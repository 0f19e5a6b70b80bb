#pragma once

// The modules that make a model's inputs. They are never bound: the data readers run what their
// specs say.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/model/embedding_modules.h"
#include "proto/job_spec.pb.h"

namespace tessera {

// Its children are its transforms, in order. One with trained weights is a FeatureProcessor, and is
// shared with the model's embeddings.
class FeatureModule : public Module {
 public:
  // `spec` is normalized. Its own transforms are ignored, as is all of its table but the name.
  FeatureModule(v1::FeatureSpec spec, const std::vector<ModulePtr>& transforms);
  ModuleConfig Save() const;

  const std::string& column() const { return spec_.columns(0); }
  bool is_sparse() const { return spec_.has_embedding(); }
  const std::string& table() const { return spec_.embedding().table(); }
  // Null without trained weights.
  const ModulePtr& processor() const { return processor_; }
  const v1::FeatureSpec& spec() const { return spec_; }

 private:
  v1::FeatureSpec spec_;
  ModulePtr processor_;
};

// One entry of the job's `postproc`, whose name it has in its parent.
class PostprocModule : public Module {
 public:
  static constexpr std::string_view kType = "Postproc";

  // The spec's own name and transform are ignored.
  PostprocModule(v1::PostprocSpec spec, const ModulePtr& transform);
  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& children);
  ModuleConfig Save() const;

  const v1::PostprocSpec& spec() const { return spec_; }

 private:
  v1::PostprocSpec spec_;
};

// Its type is the name of the transform's message, such as FillMissing, or a FeatureProcessor's.
ModulePtr NewTransformModule(const v1::Transform& transform);

void RegisterFeatureModules(ModuleRegistry& registry);

}  // namespace tessera
