#pragma once

#include "daemon/spec/spec_error.h"
#include "proto/job_spec.pb.h"

namespace tessera {

// Returns the form that the coordinator stores and the trainer runs: ranges expanded, one column in
// each feature, every table named and every default filled in. `train.epochs` stays 0 only when
// `train.max_steps` alone bounds the job. Pure and idempotent. Throws SpecError for a job that the
// trainer could not run.
v1::JobSpec NormalizeJob(v1::JobSpec job);

// The part of NormalizeJob that checks `data.text`.
void NormalizeText(v1::DataSpec::Text& text);

// Throws SpecError unless every data path or glob matches something on this host's file system,
// `init.weights` and the vocabularies are files, `init.checkpoint` is a folder, and an exported
// module is one that the job can train.
void CheckInputsExist(const v1::JobSpec& job);

}  // namespace tessera
